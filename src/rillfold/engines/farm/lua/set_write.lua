-- Merges entries into sets, and returns how many changed something.
-- ARGV: prefix, live suffix, deleted suffix, cap or 0, 'client' or 'repair', a byte for each entry
--       that is 1 for a delete, then (key, member, score) for each entry.
-- Scores stay text on their way to Redis, because Lua would print only 14 digits of them.
local prefix, live_suffix, dead_suffix, cap = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local guard_history = cap > 0 and ARGV[5] == 'client'
local kinds = ARGV[6]

-- Most keys have no deletes, and one command can show that for the whole batch.
local dead_names = {}
for n = 1, #kinds do
  dead_names[n] = prefix .. ARGV[4 + 3 * n] .. dead_suffix
end
local any_dead = call('EXISTS', unpack(dead_names)) > 0

-- Raises the member to the score. False if it was there already, or falls under the cap at once.
local function raise(name, score, member)
  if call('ZADD', name, 'GT', 'CH', score, member) == 0 then return false end
  if cap == 0 or call('ZCARD', name) <= cap then return true end
  call('ZREMRANGEBYRANK', name, '0', -cap - 1)
  return call('ZSCORE', name, member) ~= false
end

local function insert(live, dead, member, score)
  local deletes = any_dead and call('ZCARD', dead) or 0
  if deletes == 0 then return raise(live, score, member) end
  local deleted_at = call('ZSCORE', dead, member)
  if deleted_at then
    if tonumber(score) <= tonumber(deleted_at) then return false end
  elseif guard_history and deletes >= cap then
    -- A delete that beats this insert may have been trimmed away.
    local oldest = call('ZRANGE', dead, '0', '0', 'WITHSCORES')[2]
    if tonumber(score) < tonumber(oldest) then return false end
  end
  if not raise(live, score, member) then return false end
  if deleted_at then call('ZREM', dead, member) end
  return true
end

local function delete(live, dead, member, score)
  local inserted_at = call('ZSCORE', live, member)
  if inserted_at then
    if tonumber(score) < tonumber(inserted_at) then return false end
    call('ZREM', live, member)
  end
  any_dead = true
  return raise(dead, score, member) or inserted_at
end

local changed = 0
for n = 1, #kinds do
  local i = 4 + 3 * n
  local apply = kinds:byte(n) == 1 and delete or insert
  if apply(prefix .. ARGV[i] .. live_suffix, dead_names[n], ARGV[i + 1], ARGV[i + 2]) then
    changed = changed + 1
  end
end
return changed
