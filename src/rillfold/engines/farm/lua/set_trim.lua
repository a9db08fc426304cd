-- Frees the entries that score under a bound. Returns 1 if it stopped early and should run again.
-- ARGV: prefix, live suffix, deleted suffix, the bound, then the keys.
local budget = 10000
for i = 5, #ARGV do
  for part = 2, 3 do
    local name = ARGV[1] .. ARGV[i] .. ARGV[part]
    local count = call('ZCOUNT', name, '-inf', '(' .. ARGV[4])
    if count > 0 and count == call('ZCARD', name) then
      call('UNLINK', name)
    elseif count > 0 then
      budget = budget - call('ZREMRANGEBYRANK', name, 0, math.min(count, budget) - 1)
      if budget == 0 then return 1 end
    end
  end
end
return 0
