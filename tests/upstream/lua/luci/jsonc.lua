-- A stand-in for `parse` and `stringify` of OpenWrt's JSON library, which is not packaged elsewhere.
local dkjson = require("dkjson")

local ESCAPES = { ["\b"] = "b", ["\f"] = "f", ["\n"] = "n", ["\r"] = "r", ["\t"] = "t" }

local function quote(text)
	local escaped = text:gsub('[%z\1-\31"\\/]', function(char)
		return "\\" .. (ESCAPES[char] or char:match('["\\/]') or ("u%04x"):format(char:byte()))
	end)
	return '"' .. escaped .. '"'
end

-- The length of a table whose keys are all positions, which an empty one's are.
local function array_length(value)
	local length = 0
	for key in pairs(value) do
		if type(key) ~= "number" or key < 1 or key % 1 ~= 0 then
			return nil
		end
		length = math.max(length, key)
	end
	return length
end

-- What JSON cannot hold becomes null, and so does a table at its second use. `indent` is nil for one line.
local function encode(value, indent, seen)
	local kind = type(value)
	if kind == "string" then
		return quote(value)
	elseif kind == "number" then
		return (value % 1 == 0 and "%.0f" or "%.17g"):format(value)
	elseif kind == "boolean" then
		return tostring(value)
	elseif kind ~= "table" or seen[value] then
		return "null"
	end
	seen[value] = true
	local length, inner, parts = array_length(value), indent and indent .. "  ", {}
	for position = 1, length or 0 do
		parts[position] = encode(value[position], inner, seen)
	end
	for key, member in pairs(length and {} or value) do
		if type(key) == "string" or type(key) == "number" then
			parts[#parts + 1] = quote(tostring(key)) .. (indent and ": " or ":") .. encode(member, inner, seen)
		end
	end
	local body = table.concat(parts, "," .. (inner or ""))
	if indent then
		body = (#parts > 0 and inner or "") .. body .. indent
	end
	return length and "[" .. body .. "]" or "{" .. body .. "}"
end

return {
	parse = function(text)
		local value, _, mistake = dkjson.decode(text, 1, nil, nil, nil)
		if mistake then
			return nil, mistake
		end
		return value
	end,
	stringify = function(value, pretty)
		return encode(value, pretty and "\n" or nil, {})
	end,
}
