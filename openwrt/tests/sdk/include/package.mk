# With DUMP=1, it prints each package's fields. Otherwise it downloads, unpacks and compiles, and leaves the files
# of the package of BUILD_VARIANT in OUT/root/, and its scripts in OUT/.

PKG_BUILD_DIR?=$(BUILD_DIR)/$(PKG_NAME)-$(BUILD_VARIANT)/$(PKG_NAME)-$(PKG_VERSION)
PKG_INSTALL_DIR?=$(PKG_BUILD_DIR)/ipkg-install
PKG_UNPACK?=$(if $(PKG_SOURCE),$(TAR) -C $(PKG_BUILD_DIR)/.. -xzf $(DL_DIR)/$(PKG_SOURCE))

.PHONY: all download built
all:
	@:

download:
ifneq ($(PKG_SOURCE_URL),)
	mkdir -p $(DL_DIR)
	cp $(patsubst file://%,%,$(PKG_SOURCE_URL))/$(PKG_SOURCE) $(DL_DIR)
	echo '$(PKG_HASH)  $(DL_DIR)/$(PKG_SOURCE)' | sha256sum -c
endif

built: download
	mkdir -p $(PKG_BUILD_DIR)
	$(PKG_UNPACK)
	$(Build/Compile)

define Pack
all: $(1)
$(1): built
	$$(call Package/$(1)/install,$(OUT)/root)
	$$(RSTRIP) $(OUT)/root
	$$(file >$(OUT)/postinst,$$(Package/$(1)/postinst))
	$$(file >$(OUT)/prerm,$$(Package/$(1)/prerm))
endef

define BuildPackage
$(foreach field,TITLE DEPENDS PROVIDES CONFLICTS VARIANT,$(eval $(field):=))
$(eval $(Package/$(1)))
$(if $(DUMP),$(info $(1) $(PKG_VERSION) provides $(PROVIDES), and needs $(strip $(PKG_BUILD_DEPENDS) $(DEPENDS))))
$(if $(filter $(VARIANT),$(BUILD_VARIANT)),$(Pack))
endef
