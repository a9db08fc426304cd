-- What some keys hold. ARGV: the cursor within the first key, then the names.
-- Returns {cursor within the last key reached, {{member, score, ...}, ...}} for as many keys as
-- the budget covers. A row of one cell reads as a set of that record, and a foreign key as empty.
local budget, ENTRY_COST = 2 ^ 20, 500
local cursor, pages = ARGV[1], {}

local function step_in_set(name)
  return unpack(call('ZSCAN', name, cursor, 'COUNT', '64'))
end

-- A rewritten cell is a new member, which ZSCAN may miss. So a row is read in column order.
local function step_in_row(name)
  local from, flat = cursor == '0' and '-' or cursor, {}
  local records = call('ZRANGEBYLEX', name, from, '+', 'LIMIT', '0', '64')
  for n, record in ipairs(records) do
    flat[2 * n - 1], flat[2 * n] = record, '0'
  end
  local last = records[64]
  return last and '[' .. last:sub(1, (last:find('\0\1', 1, true))) .. '\2' or '0', flat
end

for i = 2, #ARGV do
  local name, page = ARGV[i], {}
  local kind = call('TYPE', name).ok
  if kind == 'zset' then
    local step, flat = name:sub(-1) == 'R' and step_in_row or step_in_set, nil
    repeat
      cursor, flat = step(name)
      for _, text in ipairs(flat) do
        page[#page + 1] = text
        budget = budget - #text - ENTRY_COST / 2
      end
    until cursor == '0' or budget <= 0
  else
    cursor = '0'
    if kind == 'string' and name:sub(-1) == 'R' then
      page = {call('GET', name), '0'}
      budget = budget - #page[1] - ENTRY_COST
    end
  end
  pages[i - 1] = page
  if budget <= 0 then break end
end
return {cursor, pages}
