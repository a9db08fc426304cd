-- Reads sets from a bound onwards, in either direction. Shared by set_select and set_merge.
-- ARGV: prefix, suffix, limit, 'up' or 'down', 'distinct' or '', the score to stop at,
--       the size of the starting bound (0, 2 or 3), its score, member and key, then the keys.
-- Entries that tie with the score to stop at are included: the caller makes the exact cut.
local prefix, suffix, limit, ascending = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == 'up'
local far, bound_size, bound_member, bound_key = ARGV[6], ARGV[7], ARGV[9], ARGV[10]
local bounded, near, near_score = bound_size ~= '0', ARGV[8], tonumber(ARGV[8])
local by_score = ascending and 'ZRANGEBYSCORE' or 'ZREVRANGEBYSCORE'
local by_rank = ascending and 'ZRANGE' or 'ZREVRANGE'
local FIRST_KEY = 11

-- words[at][text] is the six bytes of a text from `at` on, as a number, once it has been needed.
local words = {}

local function word(known, text, at)
  local number = struct.unpack('>I6', text:sub(at, at + 5) .. '\0\0\0\0\0')
  known[text] = number
  return number
end

-- Whether a is read before b. Lua's own < follows the server's locale, and not the bytes.
local function precedes(a, b)
  if a == b then return false end
  if not ascending then a, b = b, a end
  for at = 1, #a < #b and #a or #b, 6 do
    local known = words[at] or {}
    words[at] = known
    local x, y = known[a] or word(known, a, at), known[b] or word(known, b, at)
    if x ~= y then return x < y end
  end
  return #a < #b
end

local function past_bound(member, key)
  if member ~= bound_member then return precedes(bound_member, member) end
  return bound_size == '3' and precedes(bound_key, key)
end

-- The rank of the first entry past the bound, by bisecting the entries that tie with it.
local function seek(name, key)
  local low = ascending and call('ZCOUNT', name, '-inf', '(' .. near)
    or call('ZCOUNT', name, '(' .. near, 'inf')
  local high = low + call('ZCOUNT', name, near, near)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if past_bound(call(by_rank, name, middle, middle)[1], key) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

local ranks = {}

-- {member, score, ...} of `count` entries of a key, after `skip` of them and as far as `stop`.
-- It may run past `stop`. All three come as text, which Redis takes faster than a Lua number.
local function fetch(key, skip, count, stop)
  local name = prefix .. key .. suffix
  if not ranks[key] then
    local found = call(by_score, name, near, stop, 'WITHSCORES', 'LIMIT', skip, count)
    if not (bounded and skip == '0' and found[1] and tonumber(found[2]) == near_score) then
      return found
    end
    ranks[key] = seek(name, key)
  end
  local first = ranks[key] + skip
  return call(by_rank, name, first, first + count - 1, 'WITHSCORES')
end
