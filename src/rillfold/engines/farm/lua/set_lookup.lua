-- ARGV: prefix, live suffix, deleted suffix, then (key, member) for each member.
-- Returns {live score, deleted score, ...}, with nil where there is none.
local scores = {}
for i = 4, #ARGV, 2 do
  local stem = ARGV[1] .. ARGV[i]
  scores[i - 3] = call('ZSCORE', stem .. ARGV[2], ARGV[i + 1])
  scores[i - 2] = call('ZSCORE', stem .. ARGV[3], ARGV[i + 1])
end
return scores
