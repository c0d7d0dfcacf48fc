#!lua
-- Makes a batch of decisions and adjustments: the twin of turnike-core's algorithms.
--
-- Times are in microseconds, and every number is a whole one below 2^53, which a double holds
-- exactly. A bucket's amounts are times: how long they take to refill, as whole microseconds and
-- parts of 1/count microsecond.
--
-- A key's state:   used                  ends                    extra              tail
--   fixed          permits               the window closes       0
--   sliding        permits               newest segment returns  its permits        older segments
--   bucket         parts beyond `ends`   full again              the rule's count   generations
--   leases         permits               last lease ends         the writer's own   leases
--
-- The usual path is one loop over local variables: tables and calls would double its cost.

local FIXED, SLIDING, BUCKET, LEASES = 0, 1, 2, 3
local CHECK, DECIDE, REFUND, RESET = 0, 1, 2, 4 -- 3 adds
local HEAD, SEGMENT, LEASE, MAX_GENERATIONS = 48, 16, 32, 64
local call, pack, read, sub = redis.call, struct.pack, struct.unpack, string.sub

-- A debt in parts of 1/`count` instead of 1/`old`. The product can pass 2^53, so it is multiplied
-- out bit by bit.
local function convert(bits, parts, old, count)
  local debt, part = math.floor(parts / count), parts % count
  local step, step_part = math.floor(old / count), old % count
  while bits >= 1 do
    if bits % 2 == 1 then debt, part = debt + step, part + step_part end
    if part >= count then debt, part = debt + 1, part - count end
    bits, step, step_part = math.floor(bits / 2), step * 2, step_part * 2
    if step_part >= count then step, step_part = step + 1, step_part - count end
  end
  return debt, part
end

-- A bucket's tail is the twin of turnike-core's `Refunds`: the number for new stamps and until when
-- the tail is needed, then each generation's next number and end, newest first.

-- When the generation that holds a stamp with this number ends, if it is closed.
local function generation_end(tail, number)
  for from = #tail - SEGMENT + 1, SEGMENT + 1, -SEGMENT do
    local next_number, ends = read('<dd', tail, from)
    if number < next_number then return ends end
  end
end

-- The tail after a refund to generation `refunded` has moved the time at which the bucket is full.
local function close_generation(tail, now, refunded, before, after)
  local newest, needed_until = 0, 0
  if tail ~= '' then newest, needed_until = read('<dd', tail) end
  newest = math.max(newest, now) + 1
  local numbers = { newest, math.max(needed_until, before, newest), newest, after }
  local size, latest, closest, least_gap = 4, after, 0, math.huge
  for from = SEGMENT + 1, #tail, SEGMENT do
    local next_number, ends = read('<dd', tail, from)
    if refunded < next_number then ends = ends - (before - after) end
    if ends < now then ends = now end
    if ends < latest then
      if latest - ends <= least_gap then closest, least_gap = size, latest - ends end
      numbers[size + 1], numbers[size + 2], size, latest = next_number, ends, size + 2, ends
    end
  end
  if size > 2 + 2 * MAX_GENERATIONS then
    table.remove(numbers, closest)
    table.remove(numbers, closest)
  end
  return pack('<' .. string.rep('d', #numbers), unpack(numbers))
end

local keys, input = KEYS, ARGV[1]
local clock, holder, sequence, first_step = read('<dddd', input)
if clock == 0 then
  local time = call('TIME')
  clock = time[1] * 1e6 + time[2]
end

local values = call('MGET', unpack(keys))
local reply, replies, corrupt, unsaved = {}, 0, 0, {}
-- `span` is a window's period, a lease's length or a bucket's count. `allowed` is the most that may
-- be in use for the cost to fit, and `ceiling` the most that can ever be.
local params_at, algorithm, shadow, span, segment, cost, cost_part, allowed, allowed_part, ceiling,
  ceiling_part, stamp, generation
-- How many of the merged equal requests no charge has refused so far.
local granted

for at = first_step, #input, 14 do
  local kind, is_last_use, times, grant, first_key, last_key, params = read('<BBHhHHI4', input, at)
  if params ~= params_at then
    params_at, algorithm, shadow, span, segment, cost, cost_part, allowed, allowed_part, ceiling,
      ceiling_part, stamp, generation = params, read('<BBdddddddddd', input, params)
  end
  for key = first_key, last_key do
    if grant >= 0 then granted = grant end

    -- Read the key, and let go of what time has returned. An `expiry` of 0 has it written whole.
    -- A `tail` of false stands for the value's own, which is copied only when it must be.
    local value, is_changed = values[key], false
    local now, skew, expiry, used, ends, extra, tail = clock, 0, 0, 0, clock, 0, ''
    local needed_until = 0
    if value then
      local size, written = #value - HEAD, -1
      if size == 0 or (size > 0 and ((algorithm == SLIDING and size % SEGMENT == 0)
        or (algorithm == BUCKET and size % SEGMENT == 0)
        or (algorithm == LEASES and size % LEASE == 0))) then
        written, skew, expiry, used, ends, extra = read('<dddddd', unsaved[key] or value)
      end
      if not (written >= 0 and written < 5.5e15 and skew >= 0 and skew <= written and expiry < 9e9
        and used >= 0 and used <= 1e15 and extra >= 0 and extra <= 1e15 and ends >= written
        and ends <= written + (algorithm < BUCKET and span or 3.2e15)
        and (algorithm ~= BUCKET or used < extra or ends + used == written)) then
        corrupt, is_changed, skew, expiry, used, ends, extra = corrupt + 1, true, 0, 0, 0, clock, 0
      else
        now = clock + skew
        -- When the server's clock has gone back, the key's time goes on from where it was.
        if now < written then now, skew, is_changed = written, written - clock, true end
        if ends < now or (ends == now and (algorithm ~= BUCKET or used == 0)) then
          used, ends, extra = 0, now, 0
          -- Also mends a key that has lost its expiry.
          if size > 0 or now - written > 1e6 then expiry = 0 end
        elseif algorithm == SLIDING then
          local total = used
          for from = HEAD + 1, #value, SEGMENT do
            local count, returns = read('<dd', value, from)
            if returns > now then
              tail = from > HEAD + 1 and sub(value, from)
              break
            end
            used, expiry = used - count, 0
          end
          if not (used >= extra and used <= total) then used, tail, expiry = extra, '', 0 end
        elseif algorithm == LEASES then
          -- The caller's earlier lease is dropped, since each call adds all that it holds. One from a
          -- later call, which has overtaken this one, stays.
          local latest = ends
          used, ends, extra, expiry = 0, now, 0, 0
          for from = HEAD + 1, #value, LEASE do
            local owner, number, held, lapses = read('<dddd', value, from)
            if owner == holder and number < sequence then
              is_changed = true
            elseif lapses > now and lapses <= latest and held > 0 and held <= 1e15 then
              used, ends = used + held, lapses > ends and lapses or ends
              if owner == holder and number == sequence then
                extra = held
              else
                tail = tail .. sub(value, from, from + LEASE - 1)
              end
            end
          end
        elseif algorithm == BUCKET and extra ~= span then
          local debt, part = convert(ends - now, used, extra, span)
          if debt > ceiling or (debt == ceiling and part > ceiling_part) then
            debt, part = ceiling, ceiling_part
          end
          used, ends, extra = part, now + debt, span
          -- A look may come with another tier's rate, and must not change how the key refills.
          is_changed = is_changed or kind > DECIDE or cost + cost_part > 0
        end
        if size > 0 and algorithm == BUCKET then
          local newest, needed = read('<dd', value, HEAD + 1)
          if newest > 0 and newest <= needed and needed > now and needed < 9e15 then
            tail, needed_until = false, needed
          else
            expiry = 0
          end
        end
      end
    end

    -- Find how many requests fit, one after the other, and so how many charges to make.
    local fit, charges = times, 0
    if kind <= DECIDE then
      if algorithm == BUCKET then
        local debt, part = ends - now, used
        for done = 0, times - 1 do
          if debt > allowed or (debt == allowed and part > allowed_part) then
            fit = done
            break
          end
          debt, part = debt + cost, part + cost_part
          if part >= span then debt, part = debt + 1, part - span end
        end
      elseif used > allowed then
        fit = 0
      elseif used + (times - 1) * cost > allowed then
        fit = math.floor((allowed - used) / cost) + 1
      end
      if fit < granted and shadow == 0 then granted = fit end
      if kind ~= CHECK then charges = fit < granted and fit or granted end
    elseif kind == RESET then
      used, ends, extra, tail, needed_until, expiry, is_changed = 0, now, 0, '', 0, 0, true
    elseif kind ~= REFUND then
      charges = 1
    elseif algorithm == BUCKET then
      -- Only what has not been refilled since.
      local amount, part, before = cost, cost_part, ends + (used > 0 and 1 or 0)
      local closed = tail or sub(value, HEAD + 1)
      local own_end = generation_end(closed, generation)
      local time_left = math.min(stamp, own_end or stamp) - now
      if amount >= time_left then amount, part = math.max(time_left, 0), 0 end
      ends, used, is_changed = ends - amount, used - part, true
      if used < 0 then ends, used = ends - 1, used + span end
      if ends < now then ends, used = now, 0 end
      local after = ends + (used > 0 and 1 or 0)
      if after < before and (own_end or stamp < before) then
        tail, expiry = close_generation(closed, now, generation, before, after), 0
        needed_until = read('<d', tail, 9)
      end
    elseif used > 0 and stamp <= now then
      local due = stamp + span
      if algorithm == FIXED then
        if ends <= due then used, is_changed = math.max(used - cost, 0), true end
      else
        local all = (tail or sub(value, HEAD + 1)) .. pack('<dd', extra, ends)
        for from = 1, #all, SEGMENT do
          local count, returns = read('<dd', all, from)
          if returns >= due then
            if returns - due > (returns - span) % segment then break end
            local rest = math.max(count - cost, 0)
            all = sub(all, 1, from - 1) .. (rest > 0 and pack('<dd', rest, returns) or '')
              .. sub(all, from + SEGMENT)
            used, extra, tail = used - count + rest, 0, sub(all, 1, -SEGMENT - 1)
            if all ~= '' then extra, ends = read('<dd', all, #all - SEGMENT + 1) end
            expiry, is_changed = 0, true
            break
          end
        end
      end
      if used == 0 then ends = now end
    end

    -- Charge, with or without room.
    if charges > 0 and cost + cost_part > 0 then
      if algorithm == BUCKET then
        local parts = used + charges * cost_part
        used = parts % span
        local debt = ends - now + charges * cost + (parts - used) / span
        if debt > ceiling or (debt == ceiling and used > ceiling_part) then
          debt, used = ceiling, ceiling_part
        end
        ends, extra, is_changed = now + debt, span, true
      elseif used < ceiling then
        local count = charges * cost
        if count > ceiling - used then count = ceiling - used end
        if algorithm == FIXED then
          if used == 0 then ends = now + span end
        elseif algorithm == SLIDING then
          if used > 0 and now + span - ends > now % segment then
            tail, extra, expiry = (tail or sub(value, HEAD + 1)) .. pack('<dd', extra, ends), 0, 0
          end
          ends, extra = now + span, extra + count
        else
          ends, extra, expiry = math.max(ends, now + span), extra + count, 0
        end
        used, is_changed = used + count, true
      end
    end

    -- Save. A key that is used again keeps some time to spare, so that most writes leave its expiry.
    local is_saved = is_last_use == 1 and (is_changed or unsaved[key])
    local is_whole = is_saved and ends - skew >= expiry * 1e6
    if is_whole then
      local spare = not value and 0 or algorithm == BUCKET and ends - now + 1e7 or segment
      local last = ends + (spare < 3.6e9 and spare or 3.6e9)
      expiry = ((last > needed_until and last or needed_until) - skew) / 1e6
      expiry = expiry - expiry % 1 + 1
    end
    local head = (kind == DECIDE or is_changed or is_saved)
      and pack('<dddddd', now, skew, expiry, used, ends, extra)
    if algorithm == LEASES and extra > 0 then
      tail = tail .. pack('<dddd', holder, sequence, extra, now + span)
    end
    if not is_saved then
      if is_changed then values[key], unsaved[key] = tail and head .. tail or value, head end
    elseif used == 0 and ends <= now and needed_until == 0 then
      call('DEL', keys[key])
    elseif is_whole then
      call('SET', keys[key], head .. (tail or sub(value, HEAD + 1)), 'EXAT', string.format('%d', expiry))
    else
      call('SETRANGE', keys[key], '0', head)
    end

    -- Reply with the head. If not all requests fit, first say how many did, as a negative number, and
    -- when a window has room again. A bucket with a tail ends on its generation, also negated.
    if kind == DECIDE then
      if needed_until > 0 then
        head = sub(head, 1, -9) .. pack('<d', -read('<d', tail or value, tail and 1 or HEAD + 1))
      end
      if fit < times then
        local room_at, left, older = ends, used, tail or value
        for from = tail and 1 or HEAD + 1, algorithm == SLIDING and #older or 0, SEGMENT do
          local count, returns = read('<dd', older, from)
          left = left - count
          if left <= allowed then
            room_at = returns
            break
          end
        end
        head = pack('<dd', -1 - fit, room_at) .. head
      end
      replies = replies + 1
      reply[replies] = head
    end
  end
end

-- The last number counts the values that were not ours.
reply[replies + 1] = corrupt == 0 and '\0\0\0\0\0\0\0\0' or pack('<d', corrupt)
return table.concat(reply)
