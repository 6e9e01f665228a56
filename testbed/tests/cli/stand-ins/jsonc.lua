-- jsonc.txt is what this prints with OpenWrt's luci.jsonc.
local json = require("luci.jsonc")

local loop = {}
loop.again = loop
for _, value in ipairs({
	{ tostring = print },
	{ 1, nil, 2.5, true, 'a/"b"\n\1ñ' },
	{ { k = {} }, 4102444800 },
	{ [0] = "zero" },
	loop,
}) do
	print(json.stringify(value))
	print(json.stringify(value, true))
end
print(json.stringify(nil))
print(json.parse('{"a": null, "b": [1]}').b[1], json.parse("null"), (json.parse("{")))
print(type(select(2, json.parse(""))))
