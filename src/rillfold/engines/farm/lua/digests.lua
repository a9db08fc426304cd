-- A digest of each key named in ARGV, for as many as the budget covers: '' if there is no such
-- key, 'foreign' if it is not of our types, and 'large' if it is one for digest_page.
-- Equal digests mean equal contents. Equal contents in two encodings differ, which costs a copy.
local budget, LARGE_BYTES, DUMP_FOOTER_BYTES = 2 ^ 20, 2 ^ 17, 10
local digests = {}
for i, name in ipairs(ARGV) do
  local kind = call('TYPE', name).ok
  if kind == 'none' then
    digests[i] = ''
  elseif kind == 'zset' and call('MEMORY', 'USAGE', name) > LARGE_BYTES then
    digests[i] = 'large'
  elseif kind == 'zset' or (kind == 'string' and name:sub(-1) == 'R') then
    local bytes = kind == 'string' and call('GET', name)
      or call('DUMP', name):sub(1, -DUMP_FOOTER_BYTES - 1)
    digests[i] = redis.sha1hex(bytes)
    budget = budget - #bytes
    if budget <= 0 then break end
  else
    digests[i] = 'foreign'
  end
end
return digests
