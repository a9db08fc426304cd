-- The fan-in: {score, member, key, ...} of the first `limit` entries of all keys together, and of
-- other keys' copies of the last. They come unsorted.
--
-- It reads a little of every key, and then more and more of the keys that still compete. The
-- limit-th best entry so far is a floor under which nothing more is read, so the work follows
-- keys + limit and not keys * limit.
local distinct, sign = ARGV[5] == 'distinct', ascending and -1 or 1
local floor, floor_text, floor_member = sign * far, far, nil
local scores, texts, members, keys, count = {}, {}, {}, {}, 0
local heap, heap_size, seen = {}, 0, {}

-- Keeps the numbers of the best `limit` entries in a heap, with the worst of them on top.
-- Its comparisons are spelled out, because calls would be a tenth of the whole script's time.
local function offer(n)
  local score, at = scores[n], 1
  if heap_size < limit then
    heap_size = heap_size + 1
    at = heap_size
    while at > 1 do
      local parent = (at - at % 2) / 2
      local p = heap[parent]
      if scores[p] < score or (scores[p] == score and precedes(members[n], members[p])) then break end
      heap[at], at = p, parent
    end
  else
    local child = 2
    while child <= limit do
      local c, d = heap[child], heap[child + 1]
      if d and (scores[d] < scores[c] or (scores[d] == scores[c] and precedes(members[c], members[d]))) then
        c, child = d, child + 1
      end
      if scores[c] > score or (scores[c] == score and precedes(members[c], members[n])) then break end
      heap[at], at, child = c, child, 2 * child
    end
  end
  heap[at] = n
  if heap_size == limit then
    floor, floor_text, floor_member = scores[heap[1]], texts[heap[1]], members[heap[1]]
  end
end

local function competes(score, member)
  if score ~= floor then return score > floor end
  return not (floor_member and precedes(floor_member, member))
end

-- The keys of this round, and after the first round the number of the last entry read from each.
local competing, lasts, first, last = ARGV, nil, FIRST_KEY, #ARGV
local skip, step = 0, math.min(limit, math.ceil(1.5 * limit / (last - first + 1)))

while first <= last and step > 0 do
  local skip_text, step_text, end_text = tostring(skip), tostring(step), tostring(step - 1)
  local full, full_lasts, full_count = {}, {}, 0
  -- While most keys still beat the floor, it is cheaper not to mention it.
  local plain_until = not bounded and skip == 0 and first + 2 * limit / step or 0
  for k = first, last do
    if not lasts or competes(scores[lasts[k]], members[lasts[k]]) then
      local key, page = competing[k], nil
      if k < plain_until then
        page = call(by_rank, prefix .. key .. suffix, '0', end_text, 'WITHSCORES')
      elseif bounded then
        page = fetch(key, skip_text, step_text, floor_text)
      else
        local name = prefix .. key .. suffix
        page = call(by_score, name, near, floor_text, 'WITHSCORES', 'LIMIT', skip_text, step_text)
      end
      for i = 2, #page, 2 do
        local member, text = page[i - 1], page[i]
        local score = sign * text
        if score <= floor and not competes(score, member) then break end
        count = count + 1
        scores[count], texts[count], members[count], keys[count] = score, text, member, key
        local identity = distinct and text .. ' ' .. member
        if not (identity and seen[identity]) then offer(count) end
        if identity then seen[identity] = true end
        if i == 2 * step then
          full_count = full_count + 1
          full[full_count], full_lasts[full_count] = key, count
        end
      end
    end
  end
  competing, lasts, first, last = full, full_lasts, 1, full_count
  skip = skip + step
  step = math.min(3 * skip, limit - skip)
end

local hits, size = {}, 0
for n = 1, count do
  if scores[n] > floor or (scores[n] == floor and competes(floor, members[n])) then
    hits[size + 1], hits[size + 2], hits[size + 3] = texts[n], members[n], keys[n]
    size = size + 3
  end
end
return hits
