#!lua
-- Makes a batch of decisions and amendments: the twin of turnike-core's algorithms.
--
-- Times are in microseconds, and every number is a whole one below 2^53, which a double holds
-- exactly. A bucket's amounts are times: how long they take to refill, as whole microseconds and
-- parts of 1/count microsecond.
--
-- A key's state:   used                  ends                    extra              tail
--   fixed          permits               the window closes       0
--   sliding        permits               newest segment returns  its permits        older segments
--   bucket         parts beyond `ends`   full again              the rule's count
--   leases         permits               last lease ends         the writer's own   leases

local FIXED, SLIDING, BUCKET, LEASES = 0, 1, 2, 3
local COMMIT, REFUND, ADD = 1, 2, 3 -- 0 only looks, and 4 resets
local pack, read, floor = struct.pack, struct.unpack, math.floor

local input = ARGV[1]
local clock, holder, sequence, term_count, at = read('<dddH', input)
if clock == 0 then
  local time = redis.call('TIME')
  clock = time[1] * 1e6 + time[2]
end

-- The numbers of each distinct charge. `span` is a window's period, a lease's length or a bucket's
-- count; `allowed` is the most that may be in use for the cost to fit; `ceiling` bounds the usage.
local terms = {}
for index = 1, term_count do
  local algorithm, shadow, span, segment, cost, cost_part, allowed, allowed_part, ceiling,
    ceiling_part, stamp, after = read('<BBddddddddd', input, at)
  terms[index], at = {
    algorithm = algorithm, shadow = shadow == 1, span = span, segment = segment, cost = cost,
    cost_part = cost_part, allowed = allowed, allowed_part = allowed_part, ceiling = ceiling,
    ceiling_part = ceiling_part, stamp = stamp,
  }, after
end

local values = redis.call('MGET', unpack(KEYS))
-- The first number of the reply counts the values that were not ours.
local states, reply, length = {}, { 0 }, 1

local function set_debt(s, t, debt, part)
  if part >= t.span then debt, part = debt + 1, part - t.span end
  if part < 0 then debt, part = debt - 1, part + t.span end
  if debt < 0 then debt, part = 0, 0 end
  if debt > t.ceiling or (debt == t.ceiling and part > t.ceiling_part) then
    debt, part = t.ceiling, t.ceiling_part
  end
  s.ends, s.used = s.now + debt, part
end

-- Reads a key, and lets go of what time has returned. `expiry` is what the key has now, or false
-- once more than the head must be written.
local function load(index, t)
  local value, algorithm = values[index], t.algorithm
  local s = { now = clock, skew = 0, used = 0, ends = clock, extra = 0, tail = '', expiry = false, changed = false }
  states[index] = s
  if not value then return s end

  local size, written, skew, used, ends, extra = #value - 40, -1
  if size == 0 or (size > 0 and algorithm ~= FIXED and algorithm ~= BUCKET and size % (algorithm == SLIDING and 16 or 32) == 0) then
    written, skew, used, ends, extra = read('<ddddd', value)
  end
  if not (written >= 0 and written < 5.5e15 and skew >= 0 and skew <= written and used >= 0
    and used <= 1e15 and extra >= (algorithm == BUCKET and used + 1 or 0) and extra <= 1e15
    and ends >= written and ends <= written + (algorithm < BUCKET and t.span or 3.2e15)) then
    reply[1], s.changed = reply[1] + 1, true
    return s
  end

  s.expiry = floor((ends - skew) / 1e6) + 1
  -- When the server's clock has gone back, the key's time goes on from where it was.
  local now = clock + skew
  if now < written then now, skew, s.changed = written, written - clock, true end
  s.now, s.skew, s.ends = now, skew, now
  if ends < now or (ends == now and algorithm ~= BUCKET) then
    if size > 0 then s.expiry = false end
    return s
  end
  s.used, s.ends, s.extra = used, ends, extra

  if algorithm == SLIDING then
    local from = 41
    while from < #value do
      local count, returns = read('<dd', value, from)
      if returns > now then
        s.tail = value:sub(from)
        break
      end
      s.used, s.expiry, from = s.used - count, false, from + 16
    end
    if not (s.used >= extra and s.used <= used) then s.used, s.tail, s.expiry = extra, '', false end
  elseif algorithm == LEASES then
    -- The caller's own lease is left out: the call goes on to add what it holds now. A lease from a
    -- later call than this one, which has been overtaken, stays.
    s.used, s.ends, s.extra, s.expiry = 0, now, 0, false
    for from = 41, #value, 32 do
      local owner, number, held, lapses = read('<dddd', value, from)
      if owner == holder and number <= sequence then
        s.changed = true
      elseif lapses > now and lapses <= ends and held > 0 and held <= 1e15 then
        s.used, s.ends = s.used + held, math.max(s.ends, lapses)
        s.tail = s.tail .. value:sub(from, from + 31)
      end
    end
  elseif algorithm == BUCKET and extra ~= t.span then
    -- A new rate keeps the tokens that are missing. Their product with the old count can pass 2^53,
    -- so it is multiplied out bit by bit.
    local count, bits = t.span, ends - now
    local debt, part, step, step_part = floor(used / count), used % count, floor(extra / count), extra % count
    while bits >= 1 do
      if bits % 2 == 1 then debt, part = debt + step, part + step_part end
      if part >= count then debt, part = debt + 1, part - count end
      bits, step, step_part = floor(bits / 2), step * 2, step_part * 2
      if step_part >= count then step, step_part = step + 1, step_part - count end
    end
    set_debt(s, t, debt, part)
    s.extra, s.changed = count, true
  end
  return s
end

-- How many of `times` charges fit, one after the other.
local function fits(s, t, times)
  if t.algorithm ~= BUCKET then
    if s.used > t.allowed then return 0 end
    if times == 1 or t.cost == 0 then return times end
    return math.min(times, floor((t.allowed - s.used) / t.cost) + 1)
  end
  local debt, part = s.ends - s.now, s.used
  for done = 0, times - 1 do
    if debt > t.allowed or (debt == t.allowed and part > t.allowed_part) then return done end
    debt, part = debt + t.cost, part + t.cost_part
    if part >= t.span then debt, part = debt + 1, part - t.span end
  end
  return times
end

-- Charges with or without room.
local function charge(s, t, times)
  local algorithm, now = t.algorithm, s.now
  if algorithm == BUCKET then
    if t.cost + t.cost_part == 0 then return end
    local parts = s.used + times * t.cost_part
    set_debt(s, t, s.ends - now + times * t.cost + floor(parts / t.span), parts % t.span)
    s.extra, s.changed = t.span, true
    return
  end
  local count = times * t.cost
  if count > t.ceiling - s.used then count = t.ceiling - s.used end
  if count <= 0 then return end
  local ends = now + t.span
  if algorithm == FIXED then
    if s.used == 0 then s.ends = ends end
  elseif algorithm == SLIDING then
    if s.used > 0 and ends - s.ends > now % t.segment then
      s.tail, s.extra, s.expiry = s.tail .. pack('<dd', s.extra, s.ends), 0, false
    end
    s.ends, s.extra = ends, s.extra + count
  else
    s.ends, s.extra, s.expiry, s.lapses = math.max(s.ends, ends), s.extra + count, false, ends
  end
  s.used, s.changed = s.used + count, true
end

local function refund(s, t)
  s.changed = true
  if t.algorithm == BUCKET then
    -- Only what has not been refilled since.
    local amount, part, left = t.cost, t.cost_part, math.max(t.stamp - s.now, 0)
    if amount >= left then amount, part = left, 0 end
    return set_debt(s, t, s.ends - s.now - amount, s.used - part)
  end
  local due = t.stamp + t.span
  if t.stamp > s.now then return end
  if t.algorithm == FIXED then
    if s.ends <= due then s.used = math.max(s.used - t.cost, 0) end
  elseif s.used > 0 then
    local all = s.tail .. pack('<dd', s.extra, s.ends)
    for from = 1, #all, 16 do
      local count, returns = read('<dd', all, from)
      if returns >= due then
        if returns - due > (returns - t.span) % t.segment then return end
        local rest = math.max(count - t.cost, 0)
        all = all:sub(1, from - 1) .. (rest > 0 and pack('<dd', rest, returns) or '') .. all:sub(from + 16)
        s.used, s.extra, s.tail, s.expiry = s.used - count + rest, 0, all:sub(1, -17), false
        if all ~= '' then s.extra, s.ends = read('<dd', all, #all - 15) end
        break
      end
    end
  end
  if s.used == 0 then s.ends = s.now end
end

-- An operation is a kind, a number of repeats and its charges, each a key and its terms.
local last = #input
while at <= last do
  local kind, times, charges, key, term, after = read('<BHHHH', input, at)
  local t = terms[term]
  local s = states[key] or load(key, t)
  if kind <= COMMIT then
    local first_state, first_terms, granted = s, t, kind * times
    for offset = 0, charges - 1 do
      if offset > 0 then
        key, term = read('<HH', input, after + offset * 4 - 4)
        t = terms[term]
        s = states[key] or load(key, t)
      end
      local fit = fits(s, t, times)
      if fit < granted and not t.shadow then granted = fit end
      local base = length + offset * 5
      reply[base + 1], reply[base + 2], reply[base + 3], reply[base + 4], reply[base + 5] = fit, 0, 0, 0, s.now
    end
    s, t = first_state, first_terms
    for offset = 0, charges - 1 do
      if offset > 0 then
        key, term, after = read('<HH', input, after)
        s, t = states[key], terms[term]
      end
      local fit = reply[length + 1]
      if granted > 0 and fit > 0 then charge(s, t, fit < granted and fit or granted) end
      local room_at = s.ends
      if fit < times and t.algorithm == SLIDING then
        local used = s.used
        for from = 1, #s.tail, 16 do
          local count, returns = read('<dd', s.tail, from)
          used = used - count
          if used <= t.allowed then
            room_at = returns
            break
          end
        end
      end
      reply[length + 2], reply[length + 3], reply[length + 4] = s.used, s.ends - s.now, room_at - s.now
      length = length + 5
    end
  elseif kind == REFUND then
    refund(s, t)
  elseif kind == ADD then
    charge(s, t, 1)
  else
    s.used, s.ends, s.extra, s.tail, s.expiry, s.changed = 0, s.now, 0, '', false, true
  end
  at = after
end

for index = 1, #states do
  local s = states[index]
  if s.changed then
    local head, expiry = pack('<ddddd', s.now, s.skew, s.used, s.ends, s.extra), floor((s.ends - s.skew) / 1e6) + 1
    if s.used == 0 and s.ends <= s.now then
      redis.call('DEL', KEYS[index])
    elseif expiry == s.expiry then
      redis.call('SETRANGE', KEYS[index], '0', head)
    else
      local lease = s.lapses and pack('<dddd', holder, sequence, s.extra, s.lapses) or ''
      redis.call('SET', KEYS[index], head .. s.tail .. lease, 'EXAT', string.format('%d', expiry))
    end
  end
end

return pack('<' .. string.rep('d', length), unpack(reply))
