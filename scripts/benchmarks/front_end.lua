-- For wrk: posts each line of a file in turn. Every NEW_WORD becomes a random word.
local bodies, sent = {}, 0

local function random_word()
  local letters = {}
  for index = 1, 7 do letters[index] = string.char(math.random(97, 122)) end
  return table.concat(letters)
end

function init(arguments)
  math.randomseed(tonumber(arguments[2]))
  for line in io.lines(arguments[1]) do bodies[#bodies + 1] = line end
  sent = math.random(#bodies)
end

function request()
  sent = sent + 1
  return wrk.format("POST", nil, nil, (bodies[sent % #bodies + 1]:gsub("NEW_WORD", random_word)))
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  local median = latency:percentile(50)
  print(string.format("[%d, %d, %d, %d]", summary.requests, summary.duration, failed, median))
end
