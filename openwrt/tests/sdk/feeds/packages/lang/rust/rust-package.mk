# It compiles nothing. The "binary" has cargo's arguments as its text.

RUST_ARCH_DEPENDS:=@(mips||arm)

define Build/Compile/Cargo
	test -e $(PKG_BUILD_DIR)/Cargo.lock
	mkdir -p $(PKG_INSTALL_DIR)/bin
	echo $(CARGO_PKG_PROFILE) $(2) >$(PKG_INSTALL_DIR)/bin/shared-state
endef
