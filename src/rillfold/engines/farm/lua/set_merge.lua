-- The fan-in: {score, member, key, ...} of the first `limit` entries of all keys together and of
-- those that tie with the last, unsorted.
--
-- It reads a little of every key, and then more and more of the keys that still compete. The
-- limit-th best score so far is a floor under which nothing more is read, so the work follows
-- keys + limit and not keys * limit.
local distinct, sign = ARGV[5] == 'distinct', ascending and -1 or 1
local floor, floor_text = sign * tonumber(far), far
local pages, page_keys, page_count = {}, {}, 0
local best, best_count, texts, seen = {}, 0, {}, {}

local function raise_floor()
  if best_count < limit then return end
  table.sort(best) -- of negated scores, so the best come first
  for i = best_count, limit + 1, -1 do best[i] = nil end
  best_count, floor, floor_text = limit, -best[limit], texts[best[limit]]
end

local competing = {}
for i = FIRST_KEY, #ARGV do competing[i - FIRST_KEY + 1] = ARGV[i] end
local skip, step = 0, math.min(limit, math.ceil(1.5 * limit / #competing))

while competing[1] and step > 0 do
  local skip_text, step_text = tostring(skip), tostring(step)
  local full, lasts, full_count = {}, {}, 0
  for k = 1, #competing do
    local key = competing[k]
    local page = fetch(key, skip_text, step_text, floor_text)
    local size = #page
    if size > 0 then
      page_count = page_count + 1
      pages[page_count], page_keys[page_count] = page, key
      local score
      for i = 2, size, 2 do
        local text = page[i]
        score = sign * text
        page[-i] = score
        local identity = distinct and text .. ' ' .. page[i - 1]
        if score >= floor and not (identity and seen[identity]) then
          if identity then seen[identity] = true end
          best_count = best_count + 1
          best[best_count], texts[-score] = -score, text
        end
      end
      if size == 2 * step then
        full_count = full_count + 1
        full[full_count], lasts[full_count] = key, score
      end
      if best_count >= 2 * limit then raise_floor() end
    end
  end
  raise_floor()
  competing = {}
  for k = 1, full_count do
    if lasts[k] >= floor then competing[#competing + 1] = full[k] end
  end
  skip = skip + step
  step = math.min(3 * skip, limit - skip)
end

local hits, size = {}, 0
for p = 1, page_count do
  local page = pages[p]
  for i = 2, #page, 2 do
    if page[-i] < floor then break end
    hits[size + 1], hits[size + 2], hits[size + 3] = page[i], page[i - 1], page_keys[p]
    size = size + 3
  end
end
return hits
