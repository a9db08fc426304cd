-- What some keys hold. ARGV: the cursor within the first key, then the names.
-- Returns {cursor within the last key reached, {{member, score, ...}, ...}} for as many keys as
-- the budget covers. A row of one cell reads as a set of that record, and a foreign key as empty.
local budget, ENTRY_COST = 2 ^ 20, 500
local cursor, pages = ARGV[1], {}
for i = 2, #ARGV do
  local name, page = ARGV[i], {}
  local kind = call('TYPE', name).ok
  if kind == 'zset' then
    repeat
      local step = call('ZSCAN', name, cursor, 'COUNT', '64')
      cursor = step[1]
      for _, text in ipairs(step[2]) do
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
