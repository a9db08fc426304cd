-- Part of a large sorted set's digest. ARGV: name, cursor. Returns {cursor, sum}.
-- The sums of all parts, modulo 2^52, do not depend on the order of the scan.
local budget, ENTRY_COST = 2 ^ 20, 500
local cursor, sum = ARGV[2], 0
repeat
  local alone = call('MGET', ARGV[1])[1] -- here the row may still have only one cell
  local step = alone and {'0', {alone, '0'}} or call('ZSCAN', ARGV[1], cursor, 'COUNT', '64')
  local page = step[2]
  cursor = step[1]
  for i = 1, #page, 2 do
    local hash = redis.sha1hex(struct.pack('>d', tonumber(page[i + 1])) .. page[i])
    sum = (sum + tonumber(hash:sub(1, 13), 16)) % 2 ^ 52
    budget = budget - #page[i] - ENTRY_COST
  end
until cursor == '0' or budget <= 0
return {cursor, sum}
