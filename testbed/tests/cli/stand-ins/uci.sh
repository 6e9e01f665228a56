# shellcheck shell=sh
# uci.txt is what this prints with OpenWrt's uci.

mkdir /tmp/config
cat >/tmp/config/probe <<'END'
config dnsmasq # a comment
	option domain "l a n"
	list server 'one'
	list server 'two and three'
config host 'printer'
	option note 'it'\''s # here'
config dnsmasq
END
try() {
	uci -c /tmp/config "$@" 2>&1 || echo "$1 fails"
}
try get 'probe.@dnsmasq[0].domain'
try get 'probe.@dnsmasq[0].server'
try get probe.printer
try get probe.printer.note
try show probe.printer.note
try get probe.printer.absent
try -q get absent.a.b
try set absent.a=b
try set probe.absent.a=b
try set 'probe.@dnsmasq[0].dhcphostsfile=/tmp/a=b'
try set 'probe.@dnsmasq[-1].port=53'
try set 'probe.@dnsmasq[0].domain='
try add_list 'probe.@dnsmasq[0].server=four'
try del_list 'probe.@dnsmasq[0].server=one'
try set "probe.$(try add probe login).user=lime-app"
try rename probe.printer=scanner
try delete probe.scanner.absent
try batch <<'END'
set probe.gone=kind
set probe.scanner.note='two words'
delete probe.gone
END
try commit probe
try show probe
cat /tmp/config/probe
