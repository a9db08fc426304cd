-- ARGV: (name, 'up' or 'down', from, to, limit) for each slice, with bounds as ZRANGEBYLEX has them.
-- Returns {{1 if there may be more or else 0, record, ...}, ...} for as many slices as the budget
-- covers. A row of one cell comes whole, whatever the bounds.
local budget, RECORD_COST, STEP = 2 ^ 21, 400, 64
local slices = {}
for i = 1, #ARGV, 5 do
  local name, alone = ARGV[i], call('MGET', ARGV[i])[1] -- MGET gives nil for a sorted set
  local slice = {0, alone or nil}
  if alone then
    budget = budget - #alone - RECORD_COST
  else
    local range = ARGV[i + 1] == 'up' and 'ZRANGEBYLEX' or 'ZREVRANGEBYLEX'
    local from, wanted = ARGV[i + 2], tonumber(ARGV[i + 4])
    while true do
      local step = math.min(wanted, STEP)
      local records = call(range, name, from, ARGV[i + 3], 'LIMIT', '0', step)
      for _, record in ipairs(records) do
        slice[#slice + 1] = record
        budget = budget - #record - RECORD_COST
      end
      wanted = wanted - step
      if #records < step then break end
      if wanted == 0 or budget <= 0 then
        slice[1] = 1
        break
      end
      from = '(' .. records[step]
    end
  end
  slices[#slices + 1] = slice
  if budget <= 0 then break end
end
return slices
