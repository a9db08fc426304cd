-- The fan-in: {score, member, key, ...} of the first `limit` entries of all keys together and of
-- those that tie with the last, unsorted.
--
-- It reads a little of every key, and then more and more of the keys that still compete. The
-- limit-th best score so far is a floor under which nothing more is read, so the work follows
-- keys + limit and not keys * limit.
local distinct, sign = ARGV[5] == 'distinct', ascending and -1 or 1
local floor, floor_text = sign * far, far
local heap, heap_size, texts, seen = {}, 0, {}, {}

-- Keeps the best `limit` scores in a heap, whose least is the floor once it is full.
local function offer(score, text)
  texts[score] = text
  local at = 1
  if heap_size < limit then
    heap_size = heap_size + 1
    at = heap_size
    while at > 1 do
      local parent = (at - at % 2) / 2
      if heap[parent] <= score then break end
      heap[at], at = heap[parent], parent
    end
  else
    local child = 2
    while child <= limit do
      if child < limit and heap[child + 1] < heap[child] then child = child + 1 end
      if heap[child] >= score then break end
      heap[at], at, child = heap[child], child, 2 * child
    end
  end
  heap[at] = score
  if heap_size == limit then floor, floor_text = heap[1], texts[heap[1]] end
end

local scores, pages, places, keys, count = {}, {}, {}, {}, 0
local competing, lasts, first, last = ARGV, nil, FIRST_KEY, #ARGV
local skip, step = 0, math.min(limit, math.ceil(1.5 * limit / (last - first + 1)))

while first <= last and step > 0 do
  local skip_text, step_text, end_text = tostring(skip), tostring(step), tostring(step - 1)
  local full, full_lasts, full_count = {}, {}, 0
  -- While most keys still beat the floor, it is cheaper not to mention it.
  local plain_until = not bounded and skip == 0 and first + 2 * limit / step or 0
  for k = first, last do
    if not lasts or lasts[k] >= floor then
      local key, page = competing[k], nil
      if k < plain_until then
        page = call(by_rank, prefix .. key .. suffix, '0', end_text, 'WITHSCORES')
      else
        page = fetch(key, skip_text, step_text, floor_text)
      end
      for i = 2, #page, 2 do
        local text = page[i]
        local score = sign * text
        if score < floor then break end
        count = count + 1
        scores[count], pages[count], places[count], keys[count] = score, page, i, key
        local identity = distinct and text .. ' ' .. page[i - 1]
        if not (identity and seen[identity]) then offer(score, text) end
        if identity then seen[identity] = true end
        if i == 2 * step then
          full_count = full_count + 1
          full[full_count], full_lasts[full_count] = key, score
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
  if scores[n] >= floor then
    local page, i = pages[n], places[n]
    hits[size + 1], hits[size + 2], hits[size + 3] = page[i], page[i - 1], keys[n]
    size = size + 3
  end
end
return hits
