# Builds the guest's workloads into the working folder. TESTS is the tests' folder, and GUEST the guest's root.
W := $(TESTS)/workloads
CC := aarch64-linux-gnu-gcc
NO_CFI := -fno-asynchronous-unwind-tables -fno-unwind-tables
SIGNED := -mbranch-protection=standard
JDK := $(dir $(realpath $(shell command -v javac)))..
export GOARCH := arm64
unexport GOROOT GOFLAGS

# A program NAME.BUILD is NAME.c, compiled as BUILD says.
gnu := $(CC) -O2
gnupac := $(gnu) $(SIGNED)
musl := $(CC) -O2 -specs musl.specs
muslpac := $(musl) $(SIGNED)
bare := $(gnupac) $(NO_CFI) -fomit-frame-pointer
bare0 := $(CC) -O0 $(NO_CFI)
muslbare := $(musl) -Os -static $(NO_CFI)
static := $(CC) -O3 -static -fstack-clash-protection -fstack-protector-strong -mbranch-protection=pac-ret+leaf+b-key
crypto := $(gnu) -DASSEMBLY -Wl,--no-as-needed $(GUEST)/usr/lib/aarch64-linux-gnu/libcrypto.so.3
BUILDS := gnu gnupac musl muslpac bare bare0 muslbare static crypto

PROGRAMS := $(foreach build,gnu gnupac musl muslpac bare,$(addsuffix .$(build),threads signals shapes edges)) \
	$(addprefix stepper.,$(BUILDS)) $(addprefix frames.,gnu gnupac musl muslbare static bare0) \
	foreign.gnu vectors.gnu generated.gnupac tampered.gnupac shares.gnu launcher.gnu launcher.musl
JVMS := $(foreach build,gnupac musl,plt.$(build)/libjvm.so got.$(build)/libjvm.so)

all: $(PROGRAMS) $(JVMS) native.so tour.so Tour.class go/tour cgo/tour chain-go

vpath %.c $(W)/aarch64 $(W)/native $(W)/hooks $(W)/waiting $(TESTS)/replay $(TESTS)/instructions
HEADERS := $(W)/spin.h $(TESTS)/replay/stepper_aarch64.h $(MAKEFILE_LIST) musl.specs
define build
%.$(1): %.c $(HEADERS)
	$($(1)) -w -pthread -fno-builtin-labs -Wl,-z,lazy $$< -o $$@
plt.$(1)/libjvm.so got.$(1)/libjvm.so: libjvm.c $(HEADERS)
	mkdir -p $$(@D)
	$($(1)) -fPIC -shared -pthread $$(if $$(filter got.%,$$(@D)),-fno-plt) $$< -o $$@
endef
$(foreach name,$(BUILDS),$(eval $(call build,$(name))))

musl.specs: $(GUEST)/usr/lib/aarch64-linux-musl/musl-gcc.specs
	sed 's,/usr/,$(GUEST)/usr/,g' $< >$@

native.so: $(W)/python/native.c $(HEADERS)
	$(gnupac) -shared -fPIC $< -o $@

tour.so: $(W)/java/tour.c $(HEADERS)
	$(gnupac) -shared -fPIC -Wl,-z,now -I$(JDK)/include -I$(JDK)/include/linux $< -o $@

Tour.class: $(W)/java/Tour.java $(W)/replay/Chain.java $(W)/Hirer.java
	javac -nowarn --release 17 -g -d . $^

go/tour: $(W)/go/tour.go
	CGO_ENABLED=0 go build -ldflags='-s -w' -o $@ $<

chain-go: $(W)/replay/chain.go
	CGO_ENABLED=0 go build -ldflags=-s -o $@ $<

cgo/tour: $(wildcard $(W)/go/*)
	CGO_ENABLED=1 CC=$(CC) go -C $(W)/go build -buildvcs=false -o $(CURDIR)/$@
