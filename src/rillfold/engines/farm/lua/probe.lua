-- Records why an instance needs a walk, where every client of the farm will see it.
-- ARGV: the mark that the instance should have, and 'missed' if the caller could not write to it.
-- Returns {format, mark, doubted, behind, the time in microseconds}.
--   doubted: '<time> <mark>', since when it has been known to lack that mark.
--   behind:  the time at which someone last reported missed writes.
local format, mark, doubted, behind =
  unpack(call('HMGET', INSTANCE, 'format', 'mark', 'doubted', 'behind'))
local time = call('TIME')
local now = string.format('%d%06d', time[1], time[2])
if not format or tonumber(format) <= FORMAT then
  if mark ~= ARGV[1] and not (doubted and doubted:match(' (.*)') == ARGV[1]) then
    doubted = now .. ' ' .. ARGV[1]
    call('HSET', INSTANCE, 'format', FORMAT, 'doubted', doubted)
  end
  if ARGV[2] == 'missed' then
    behind = now
    call('HSET', INSTANCE, 'behind', behind)
  end
end
return {format or '0', mark or '', mark ~= ARGV[1] and doubted or '', behind or '', now}
