-- A Wireshark dissector for shared-state's native protocol, as docs/internals/protocol.md describes it.
-- Copy it into Wireshark's plug-in folder, or give tshark `-X lua_script:shared-state.lua`.

-- luacheck: read globals Proto ProtoExpert ProtoField Dissector DissectorTable UInt64 expert
-- luacheck: read globals ENC_UTF_8 DESEGMENT_ONE_MORE_SEGMENT
---@diagnostic disable: undefined-global

local PORT = 3490
-- Between the testbed's guests, each datagram on this port is an 802.11 frame.
local AIR_PORT = 8211
local VERSION_WORD = "SSR\2"
local MAX_PACKET = 385 * 1024
local MULTIWRITER = 0
-- A value of `port_type`.
local TCP = 2

local protocol = Proto("sharedstate", "shared-state")
local malformed = ProtoExpert.new(
	"sharedstate.malformed",
	"It ends early, or makes no sense",
	expert.group.MALFORMED,
	expert.severity.ERROR
)
protocol.experts = { malformed }

---@type table<string, any>
local fields = {}
for kind, titles in pairs({
	string = {
		part = "Part",
		message = "Message",
		hostname = "Hostname",
		type = "Type",
		key = "Key",
		author = "Author",
		value = "Value",
		from = "From key",
		to = "To key",
		flag = "Flag",
		range = "Numbers",
	},
	uint64 = {
		serial = "Serial",
		port = "TCP port",
		stamp = "Stamp",
		modified = "Last modified",
		ttl = "TTL in ms",
		seconds = "TTL in s",
		horizon = "Horizon in ms",
		age = "Age in ms",
		changes = "Changes",
		room = "Room in bytes",
		epoch = "Epoch",
		cost = "Cost",
		stored = "Stored",
		number = "Number in the run",
	},
	bytes = {
		node = "Node id",
		digest = "Digest",
		token = "Token",
		fortune = "Fortune",
		parent = "Parent",
		hash = "Hash of the value",
		run = "Run",
		fields = "Tagged fields",
		patch = "Patch",
		mark = "Hash of the type",
		check = "Check",
		exceptions = "Keys that are not renewed",
		root = "Root",
		mac = "MAC",
		encrypted = "Encrypted",
		acknowledged = "Acknowledged stamp",
	},
}) do
	for name, title in pairs(titles) do
		fields[name] = ProtoField[kind]("sharedstate." .. name, title)
	end
end
protocol.fields = fields

---Reads fields one after another, and shows them. Reading past the end is an error.
---@class Reader
---@field buffer any
---@field at integer
---@field stop integer
---@field tree any
---@field ends string The packet's two addresses
---@field summary string[] For the Info column
local Reader = {}
Reader.__index = Reader

---@param changes table
---@return Reader
function Reader:with(changes)
	for name, value in pairs(self) do
		changes[name] = changes[name] or value
	end
	return setmetatable(changes, Reader)
end

---@return integer
function Reader:left()
	return self.stop - self.at
end

---@param length integer
---@param name string? The field to show it as
---@return any range
function Reader:take(length, name)
	assert(length >= 0 and length <= self:left(), "it ends early")
	-- A range cannot begin at the very end.
	local range = self.buffer(length > 0 and self.at or 0, length)
	self.at = self.at + length
	if name and length > 0 then
		self.tree:add(fields[name], range)
	end
	return range
end

---@param name string?
---@return integer
function Reader:number(name)
	local start, value, scale = self.at, 0, 1
	repeat
		local byte = self:take(1):uint()
		value, scale = value + byte % 128 * scale, scale * 128
	until byte < 128
	if name then
		self.tree:add(fields[name], self.buffer(start, self.at - start), UInt64(value))
	end
	return value
end

---@param name string
---@return string
function Reader:text(name)
	local range = self:take(self:number())
	local text = range:string(ENC_UTF_8)
	self.tree:add(fields[name], range, text)
	return text
end

---@param names string[] Of the bits, from the lowest
---@return table<string, boolean>
function Reader:flags(names)
	local range, set = self:take(1), {}
	for place, name in ipairs(names) do
		set[name] = range:bitfield(8 - place) == 1
		if set[name] then
			self.tree:add(fields.flag, range, name)
		end
	end
	return set
end

---The next bytes, in a subtree of their own.
---@param length integer
---@param field string
---@param title string
---@return Reader
function Reader:nested(length, field, title)
	local start = self.at
	local tree = self.tree:add(fields[field], self:take(length), title)
	return self:with({ at = start, stop = self.at, tree = tree })
end

---@return integer kind
function Reader:type()
	local kind = self:take(1):uint()
	self.summary[#self.summary] = self.summary[#self.summary] .. " " .. self:text("type")
	return kind
end

function Reader:name()
	self:take(8, "run")
	self:number("number")
end

---A set of names: runs, each with its ranges.
function Reader:names()
	local set = self:nested(self:number(), "part", "Names")
	while set:left() > 0 do
		set:take(8, "run")
		local after = 0
		for _ = 1, set:number() do
			local start = set.at
			local first = after + set:number()
			local last = first + set:number()
			set.tree:add(fields.range, set.buffer(start, set.at - start), ("%d to %d"):format(first, last))
			after = last + 1
		end
	end
end

local RECORD_FLAGS = {
	"firsthand",
	"has the value",
	"has only its hash",
	"checked",
	"ending",
	"conditional",
	"respelt",
	"named",
}

---@param kind integer
function Reader:record(kind)
	local record = self:nested(self:number(), "part", "Record")
	record.tree:append_text(" " .. record:text("key"))
	local flags = record:flags(RECORD_FLAGS)
	if flags.named then
		record:name()
	end
	record:text("author")
	for _, name in ipairs(kind == MULTIWRITER and { "modified" } or { "ttl", "horizon", "age" }) do
		record:number(name)
	end
	record:number("changes")
	record:take(4, "fortune")
	if not flags.named then
		record:take(2, "parent")
	end
	if flags.ending then
		record:names()
	elseif flags["has the value"] then
		record:text("value")
	elseif flags["has only its hash"] then
		record:take(8, "hash")
	else
		record.tree:add(fields.flag, "removed")
	end
	record:take(record:left(), "fields")
end

---The tokens of the channels that were announced in the clear, and the pairs of addresses whose last
---session was. A channel's first datagram can overtake its announcement.
---@type table<string, boolean>
local open_channels = {}
---For each direction of each connection, how many parts have been seen, and whether they are encrypted.
---@type table<string, {parts: integer, is_encrypted: boolean}>
local streams = {}
---What each part was found to be, since Wireshark comes back to packets in any order.
---@type table<string, string>
local roles = {}

function protocol.init()
	open_channels, streams, roles = {}, {}, {}
end

---@class Message
---@field name string
---@field is_typed boolean? Whether it begins with a type
---@field head fun(body: Reader)?
---@field item fun(body: Reader, kind: integer)? Repeats to its end

---@type Message[]
local MESSAGES = {
	{
		name = "Summary",
		item = function(body)
			body:take(1)
			body:text("type")
			body:take(8, "digest")
		end,
	},
	{
		name = "Spans",
		is_typed = true,
		head = function(body)
			body:text("from")
		end,
		item = function(body)
			body:text("to")
			body:take(8, "digest")
		end,
	},
	{
		name = "List",
		is_typed = true,
		head = function(body)
			body:text("from")
			body:text("to")
		end,
		item = Reader.record,
	},
	{ name = "Entries", is_typed = true, item = Reader.record },
	{
		name = "Want",
		is_typed = true,
		item = function(body, kind)
			-- An expiring key has only one write. An ending has no key.
			if body:text("key") == "" or kind == MULTIWRITER then
				body:name()
			end
		end,
	},
	{ name = "Save", is_typed = true },
	{
		name = "Saved",
		head = function(body)
			body:take(1, "stored")
		end,
	},
	{
		name = "Room",
		is_typed = true,
		head = function(body)
			body:number("room")
		end,
	},
	{
		name = "Patches",
		is_typed = true,
		item = function(body, kind)
			body:record(kind)
			body:take(body:number(), "patch")
		end,
	},
	{
		name = "Channel",
		head = function(body)
			open_channels[body:take(4, "token"):raw()] = true
			body:number("stamp")
		end,
	},
	{
		name = "Tree",
		head = function(body)
			body:flags({ "has chosen the peer", "follows the peer", "has no other channel" })
			body:number("epoch")
			body:take(8, "root")
			body:number("cost")
		end,
	},
	{
		name = "Endings",
		is_typed = true,
		head = function(body)
			body:flags({ "asks for the other endings" })
			body:names()
			body:names()
		end,
	},
	{
		name = "Renewal",
		head = function(body)
			body:take(2, "mark")
			body:take(2, "run")
			body:number("number")
			body:number("seconds")
			body:number("age")
			body:take(4, "check")
			body:take(body:number(), "exceptions")
		end,
		item = function(body)
			body:text("key")
			body:take(body:number(), "patch")
		end,
	},
	{
		name = "Deposit",
		is_typed = true,
		head = function(body)
			body:number("seconds")
			body:names()
			body:take(body:left(), "exceptions")
		end,
	},
}

function Reader:messages()
	while self:left() > 0 do
		local message = MESSAGES[self:take(1):uint()] or { name = "Unknown" }
		local body = self:nested(self:number(), "message", message.name)
		table.insert(self.summary, message.name)
		local kind = message.is_typed and body:type() or MULTIWRITER
		if message.head then
			message.head(body)
		end
		while message.item and body:left() > 0 do
			message.item(body, kind)
		end
	end
end

local FRAME_FLAGS = {
	"acknowledges",
	"has more to say",
	"turned something down",
	"compressed",
	"left part of a comparison out",
	"pushes over a direct link",
}

---@param is_datagram boolean
function Reader:frame(is_datagram)
	local flags = self:flags(FRAME_FLAGS)
	self:take(8, "digest")
	local start = self.at
	local range = self:take(self:left() - (is_datagram and flags.acknowledges and 4 or 0))
	local body = self:with({ at = start, stop = self.at })
	if flags.compressed then
		local plain = assert(range:uncompress("Messages"), "it does not unpack"):tvb()
		body = self:with({ buffer = plain, at = 0, stop = plain:len() })
	end
	body:messages()
	self:take(self:left(), "acknowledged")
	if flags.acknowledges then
		table.insert(self.summary, "Ack")
	end
end

---@param name string
function Reader:begin(name)
	self.tree:add(fields.part, name)
	table.insert(self.summary, name)
end

function Reader:encrypted()
	self:begin("Encrypted")
	self:take(self:left(), "encrypted")
end

function Reader:beacon()
	self:begin("Beacon")
	self:take(4)
	local length = self:number()
	local body = self:with({ stop = self.at + length })
	self:take(length)
	body:flags({ "accepts keyless peers", "asks for a beacon", "lacks room", "names a community", "keeps writes back" })
	body:take(8, "node")
	body:number("serial")
	body:take(2, "port")
	body:take(8, "digest")
	while self:left() > 0 do
		self:take(16, "mac")
	end
end

function Reader:datagram()
	local is_open = open_channels[self:take(4, "token"):raw()] or open_channels[self.ends]
	self:number("stamp")
	if is_open then
		self:begin("Push")
		self:frame(true)
	else
		self:encrypted()
	end
end

---@type table<string, fun(part: Reader)>
local PARTS = {
	version = function(part)
		part:begin("Version")
	end,
	cover = function(part)
		local cover = part:take(1):uint()
		open_channels[part.ends] = cover == 0
		part:begin(({ "Plain", "Noise handshake", "Refused", "Noise handshake with identities" })[cover + 1])
	end,
	greeting = function(part)
		part:begin("Greeting")
		part:flags({ "serves one command", "pushes", "takes a channel", "observes" })
		part:take(8, "node")
		part:take(2, "port")
		table.insert(part.summary, part:text("hostname"))
	end,
	frame = function(part)
		part:begin("Frame")
		part:frame(false)
	end,
	encrypted = Reader.encrypted,
}

---@param reader Reader
---@param read fun(reader: Reader)
local function guarded(reader, read)
	local ok, problem = pcall(read, reader)
	if not ok then
		reader.tree:add_proto_expert_info(malformed, tostring(problem))
	end
end

---Reads the whole parts of a session. Returns false for anything else, such as the C++ program's.
---@param reader Reader
---@param packet any
---@return boolean
local function read_session(reader, packet)
	local direction = ("%s %d %d"):format(reader.ends, packet.src_port, packet.dst_port)
	local is_start = reader:left() >= 4 and reader.buffer(0, 4):raw() == VERSION_WORD
	if not streams[direction] and not is_start then
		return false
	end
	local stream = not is_start and streams[direction] or { parts = 0, is_encrypted = false }
	streams[direction] = stream
	while reader:left() > 0 do
		local head = reader:left() >= 4 and reader.buffer(reader.at, 4)
		local length = head and (head:raw() == VERSION_WORD and 0 or head:uint())
		if length and length > MAX_PACKET then
			return false
		elseif not length or 4 + length > reader:left() then
			packet.desegment_offset = reader.at
			packet.desegment_len = length and 4 + length - reader:left() or DESEGMENT_ONE_MORE_SEGMENT
			break
		end
		local place = ("%d %d %d"):format(packet.number, reader.stop, reader.at)
		reader:take(4)
		local part = reader:with({ stop = reader.at + length })
		local body = reader:take(length)
		if not roles[place] then
			stream.parts = stream.parts + 1
			local usual = ({ "version", "cover", "greeting" })[stream.parts] or "frame"
			roles[place] = stream.is_encrypted and "encrypted" or usual
			stream.is_encrypted = stream.is_encrypted or (usual == "cover" and body:raw():byte() % 2 == 1)
		end
		guarded(part, PARTS[roles[place]])
	end
	return true
end

---@param buffer any
---@param packet any
---@param tree any
---@return integer taken
function protocol.dissector(buffer, packet, tree)
	local own = tree:add(protocol, buffer())
	local reader = { buffer = buffer, at = 0, stop = buffer:len(), tree = own, summary = {} }
	reader.ends = tostring(packet.src) .. " " .. tostring(packet.dst)
	setmetatable(reader, Reader)
	if packet.port_type ~= TCP then
		guarded(reader, buffer:raw():sub(1, 4) == VERSION_WORD and Reader.beacon or Reader.datagram)
	elseif not read_session(reader, packet) then
		own:set_hidden()
		return 0
	end
	if #reader.summary > 0 then
		packet.cols.protocol = "shared-state"
		packet.cols.info = table.concat(reader.summary, ", ")
	end
	return buffer:len()
end

DissectorTable.get("tcp.port"):add(PORT, protocol)
DissectorTable.get("udp.port"):add(PORT, protocol)
DissectorTable.get("udp.port"):add(AIR_PORT, Dissector.get("wlan_withoutfcs"))
