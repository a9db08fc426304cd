-- Takes, extends or (for 0 ms) gives up the turn to heal. Returns 1 unless someone else has it.
-- ARGV: holder, milliseconds.
local name = 'rillfold:healer'
if (call('GET', name) or ARGV[1]) ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then call('DEL', name) else call('SET', name, ARGV[1], 'PX', ARGV[2]) end
return 1
