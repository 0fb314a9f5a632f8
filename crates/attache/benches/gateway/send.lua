-- Arguments: the A2A version or an MCP tool, and a caller's key. Sends 400 bytes with a fresh message id, and checks every answer.
local head, tail, serial, expected = nil, nil, 0, nil
wrong = 0

local function tool_call(tool, key)
  local start = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"' .. tool
    .. '","arguments":{"agent":"canned","text":"@@@@@@@@@@@@@@@'
  local finish = '"}}}'
  local headers = {["Content-Type"] = "application/json", ["MCP-Protocol-Version"] = "2025-11-25",
    Accept = "application/json, text/event-stream", Authorization = "Bearer " .. key}
  local whole = wrk.format("POST", nil, headers, start .. string.rep("q", 400 - #start - #finish) .. finish)
  head, tail = whole:match("^(.-)@+(.*)$")
  expected = '"attache/receipt"'
end

function init(args)
  if not tonumber(args[1]) then
    return tool_call(args[1], args[2])
  end
  local old = args[1] == "0.3"
  local start = '{"jsonrpc":"2.0","id":1,"method":"' .. (old and "message/send" or "SendMessage")
    .. '","params":{"message":{"messageId":"' .. string.format("%020d", args[3]) .. '-@@@@@@@@@@@@@@@",'
    .. (old and '"kind":"message","role":"user","parts":[{"kind":"text",' or '"role":"ROLE_USER","parts":[{') .. '"text":"'
  local finish = '"}]}}}'
  local headers = {["Content-Type"] = "application/json", ["A2A-Version"] = args[1], Authorization = "Bearer " .. args[2]}
  local whole = wrk.format("POST", nil, headers, start .. string.rep("q", 400 - #start - #finish) .. finish)
  head, tail = whole:match("^(.-)@+(.*)$")
  expected = old and '"state":"completed"' or '"state":"TASK_STATE_COMPLETED"'
end

function request()
  serial = serial + 1
  return head .. string.format("%015d", serial) .. tail
end

function response(status, headers, body)
  if status ~= 200 or not body:find(expected, 1, true) or not body:find('aaaa"', 1, true) then
    wrong = wrong + 1
  end
end

local only_thread
function setup(thread)
  only_thread = thread
end

function done(summary, latency)
  local errors = summary.errors
  local failed = only_thread:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  io.write(string.format("RESULT %d %d %d\n", summary.requests, failed, latency:percentile(50)))
end
