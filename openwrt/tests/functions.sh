# shellcheck shell=sh disable=SC2154,SC1090
# A stand-in for the two handlers of OpenWrt's /lib/functions.sh, which a package's scripts call
# with $root and $pkgname set.

listed() {
	grep "^/etc/$1/" "$root/usr/lib/opkg/info/$pkgname.list"
}

services() {
	for service in $(listed init.d); do
		sh "$root/etc/rc.common" "$root$service" "$1" || return
	done
}

default_postinst() {
	if [ -z "$root" ]; then
		for script in $(listed uci-defaults); do
			(. "$script") && rm "$script" || return
		done
	fi
	(. "$root/usr/lib/opkg/info/$pkgname.postinst-pkg") && services enable || return
	[ -n "$root" ] || services start
}

default_prerm() {
	failure=0
	(. "$root/usr/lib/opkg/info/$pkgname.prerm-pkg") || failure=$?
	# The real one does this also after a failure.
	if [ -z "$root" ]; then
		[ "$PKG_UPGRADE" = 1 ] || services disable
		services stop
	fi
	return $failure
}
