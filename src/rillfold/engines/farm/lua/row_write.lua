-- Merges records (see layout.py) into rows, and returns how many cells changed.
-- ARGV: the time in epoch seconds, then for each row its name, a count, and that many records of
--       distinct columns.
-- A row of one cell is a string, which takes a fraction of the memory. A wider one is a sorted
-- set of records, all scoring 0. A row expires with its last cell.
local now, changed = tonumber(ARGV[1]), 0
local NEVER = math.huge

-- The record up to the last byte of its COLUMN_END, and its expiry.
local function parse(record)
  local at = record:find('\0\1', 1, true)
  local expires = struct.unpack('>I8', record, at + 10)
  return record:sub(1, at), (expires == 0 or expires > 2 ^ 40) and NEVER or expires
end

-- Redis 7.2.0 to 7.2.4 would pass 1800000000 on as 1.8e+9, and then refuse it.
local function digits(number)
  return string.format('%d', number)
end

local function store_alone(name, record)
  local _, expires = parse(record)
  if expires == NEVER then
    call('SET', name, record)
  elseif expires > now then
    call('SET', name, record, 'EXAT', digits(expires))
  end
end

local function merge(name, kind, first, last)
  local row_expires = 0
  if kind ~= 'none' then
    row_expires = call('EXPIRETIME', name)
    if row_expires < 0 then row_expires = NEVER end
  end
  if kind == 'string' then call('ZADD', name, '0', call('GETDEL', name)) end
  for i = first, last do
    local record = ARGV[i]
    local stem, expires = parse(record)
    local column, beaten = '[' .. stem .. '\1', false
    if kind ~= 'none' then
      -- An expired record removes itself too, which is how readers free what they come across.
      call('ZREMRANGEBYLEX', name, column, (expires > now and '(' or '[') .. record)
      beaten = call('ZLEXCOUNT', name, column, '(' .. stem .. '\2') > 0
    end
    if expires > now and not beaten then
      changed = changed + call('ZADD', name, '0', record)
      row_expires = math.max(row_expires, expires)
    end
  end
  local cells = call('ZCARD', name)
  if cells == 1 then
    store_alone(name, call('ZPOPMIN', name)[1])
  elseif row_expires == NEVER then
    call('PERSIST', name)
  elseif cells > 0 then
    call('EXPIREAT', name, digits(row_expires))
  end
end

local i = 2
while i <= #ARGV do
  local name, count = ARGV[i], tonumber(ARGV[i + 1])
  local kind = call('TYPE', name).ok
  if kind == 'none' and count == 1 then
    store_alone(name, ARGV[i + 2])
    changed = changed + 1
  else
    merge(name, kind, i + 2, i + 1 + count)
  end
  i = i + 2 + count
end
return changed
