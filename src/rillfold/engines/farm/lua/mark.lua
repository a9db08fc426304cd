-- Clears what a walk has put right. ARGV: `doubted` and `behind` as they were before it, or ''.
-- An instance that was wiped or restarted in the meantime no longer has the same `doubted`.
local doubted, behind = unpack(call('HMGET', INSTANCE, 'doubted', 'behind'))
if doubted == ARGV[1] then
  call('HSET', INSTANCE, 'mark', doubted:match(' (.*)'))
  call('HDEL', INSTANCE, 'doubted')
end
if behind == ARGV[2] then call('HDEL', INSTANCE, 'behind') end
return 0
