#!/bin/bash
# Runs a command on OpenGL ES drivers that this machine lacks. For Debian 12 on x86-64, with gcc,
# g++, pkg-config, pip, libegl1, libgles2, libexpat1-dev and zlib1g-dev. It installs nothing.
#
#   drivers.sh setup                 fills $GL_DRIVERS_CACHE (default ~/.cache/gl-drivers)
#   drivers.sh list
#   drivers.sh run NAME COMMAND...
#
# "shim" and "arm" drivers are Mesa 25's real ones over drm-shim, a stand-in for the kernel: shaders
# compile and calls are checked, but nothing is computed. "arm" and "emulated" ones run under QEMU, so
# COMMAND must start with a Python: an Arm one takes its place, and borrows its pure-Python packages.
set -euo pipefail
cache=$(realpath -m "${GL_DRIVERS_CACHE:-$HOME/.cache/gl-drivers}")
root=$cache/amd64 lib=$cache/amd64/usr/lib/x86_64-linux-gnu
arm=$cache/arm64 arm_lib=$cache/arm64/usr/lib/aarch64-linux-gnu

# Name, kind, shim, environment, description.
DRIVERS="\
pi4      arm      v3d       -                             Raspberry Pi 4 (V3D 4.2)
pi5      arm      v3d71     -                             Raspberry Pi 5 (V3D 7.1)
g52      arm      panfrost  PAN_GPU_ID=7212               Mali-G52 (Bifrost)
g57      arm      panfrost  PAN_GPU_ID=9093               Mali-G57 (Valhall)
g610     arm      panfrost  PAN_GPU_ID=a867               Mali-G610 (Valhall)
a630     arm      freedreno FD_GPU_ID=630                 Adreno 630
xe       shim     intel     INTEL_STUB_GPU_PLATFORM=tgl   Intel Xe, Tiger Lake (iris)
navi21   shim     amdgpu    AMDGPU_GPU_ID=navi21          AMD RX 6800 (radeonsi)
turing   shim     nouveau   NOUVEAU_CHIPSET=162           NVIDIA Turing (nouveau)
llvmpipe computes -         LIBGL_ALWAYS_SOFTWARE=1       Mesa 25's llvmpipe
zink     computes -         LIBGL_ALWAYS_SOFTWARE=1       Zink on lavapipe, with Vulkan validation
angle    computes -         ANGLE_DEFAULT_PLATFORM=vulkan ANGLE on SwiftShader
arm64    emulated -         GALLIUM_DRIVER=softpipe       64-bit Arm, with softpipe and both runtimes
armhf    emulated -         GALLIUM_DRIVER=softpipe       32-bit Arm, with softpipe and tflite-runtime"

fail() { echo "drivers.sh: $*" >&2; exit 2; }

private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o Dir::Cache::Archives="$PWD" \
        -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" "$@"
}

unpack() { # ARCHITECTURE DPKG_STATUS PACKAGE...: those, and what they need that the status lacks
    local apt=(private_apt -oAPT::Architecture{,s}="$1" -o Dir::State::Status="$2") mirror deb
    mirror=$(apt-get update --print-uris | sed -n "s|^'\(.*\)/dists/bookworm/InRelease'.*|\1|p")
    [ -n "$mirror" ] || fail "apt has no source for Debian 12"
    mkdir -p "$cache/debs/$1"/{lists/,}partial && cd "$cache/debs/$1"
    printf "%s ${mirror%%$'\n'*} bookworm%s main\n" deb "" deb -backports deb-src -backports > sources.list
    "${apt[@]}" update
    "${apt[@]}" install -d --reinstall --no-install-recommends -t bookworm-backports "${@:3}"
    [ "$1" != amd64 ] || "${apt[@]}" download chromium-common
    for deb in *.deb; do dpkg -x "$deb" "$cache/$1"; done
}

wheels() { # ARCHITECTURE MACHINE REQUIREMENT...
    python3 -m pip install -q --no-deps --no-compile --python-version 3.11 --upgrade \
        --platform=manylinux{2014,_2_27,_2_28,_2_34}_"$2" --target "$cache/$1/wheels" "${@:3}"
    echo 'import os, site; site.addsitedir(os.environ["HOST_SITE"])' > "$cache/$1/wheels/sitecustomize.py"
    install /dev/stdin "$cache/$1/usr/bin/emulated-python" <<< $'#!/bin/bash\neval exec "$QEMU_COMMAND" \'"$@"\''
}

setup_armhf() {
    # NumPy has no wheels for it.
    unpack armhf /dev/null libegl1 libgles2 libegl-mesa0 python3.11 python3-numpy python3-pil
    ln -sf {blas/libblas,lapack/liblapack}.so.3 "$cache/armhf/usr/lib/arm-linux-gnueabihf"
    wheels armhf armv7l tflite-runtime
}

setup_arm64() {
    unpack arm64 /dev/null libegl1 libgles2 libegl-mesa0 mesa-drm-shim python3.11
    wheels arm64 aarch64 tflite-runtime ai-edge-litert "numpy<2" pillow
    # The shim knows only the Pi 4. The compiler picks its target from two identity registers.
    LC_ALL=C sed 's/V3D\x04/V3D\x07/; s/\x22\x14\x00\x81/\x31\x14\x00\x81/' \
        "$arm_lib/libv3d_noop_drm_shim.so" > "$arm_lib/libv3d71_noop_drm_shim.so"
}

setup_amd64() {
    unpack amd64 /var/lib/dpkg/status libegl-mesa0 mesa-{libgallium,vulkan-drivers,drm-shim} qemu-user \
        vulkan-validationlayers libxnvctrl0 libdrm{2,-dev} meson ninja-build bison flex m4 \
        python3-{mako,yaml,packaging}
    # Chromium has ANGLE, and a validation layer that is new enough for this Zink.
    mkdir -p "$cache"/{angle,zink,mesa}
    ln -sf "$root"/usr/lib/chromium/lib{EGL.so,GLESv2.so,vulkan.so.1} "$cache/angle"
    ln -sf "$root"/usr/lib/chromium/lib{VkLayer_khronos_validation.so,vulkan.so.1} "$cache/zink"

    # Debian does not ship Intel's shim.
    private_apt source --download-only --tar-only mesa/bookworm-backports || [ -s mesa_*.orig.tar.xz ]
    tar xf mesa_*.orig.tar.xz --strip-components=1 -C "$cache/mesa" && cd "$cache/mesa"
    sed -i "s|^prefix=/usr|prefix=$root/usr|" "$lib"/pkgconfig/*.pc
    export PATH=$root/usr/bin:/usr/bin PYTHONPATH=$root/usr/lib/python3/dist-packages PKG_CONFIG_PATH=$lib/pkgconfig
    meson setup build --wrap-mode=nodownload -Dbuildtype=plain -Dtools=drm-shim,intel -Dopengl=false \
        -D{gallium-drivers,vulkan-drivers,platforms}= -D{glx,egl,gbm,llvm,gles1,gles2,zstd}=disabled
    ninja -C build -j "${JOBS:-$(nproc)}" src/intel/tools/libintel_noop_drm_shim.so
    cp build/src/intel/tools/libintel_noop_drm_shim.so "$lib" && rm -r "$cache/mesa"
}

emulate() { # ARCHITECTURE PRELOAD PYTHON ARGUMENT...
    local qemu=("$root/usr/bin/qemu-aarch64" -cpu cortex-a72)
    [ "$1" = arm64 ] || qemu=("$root/usr/bin/qemu-arm" -cpu cortex-a15)
    [[ ${3##*/} = python* ]] || fail "under QEMU, COMMAND must start with a Python"
    HOST_SITE=$("$3" -c 'import site; print(site.getsitepackages()[0])')
    export HOST_SITE PYTHONPYCACHEPREFIX=$cache/pyc
    export PYTHONPATH=$cache/$1/wheels:$cache/$1/usr/lib/python3/dist-packages${PYTHONPATH:+:$PYTHONPATH}
    qemu+=(-L "$cache/$1" -E LD_PRELOAD="$2" "$cache/$1/usr/bin/python3.11")
    # The kernel cannot start a foreign Python, so a child process comes through QEMU again.
    export PYTHONEXECUTABLE=$cache/$1/usr/bin/emulated-python QEMU_COMMAND="${qemu[*]@Q}"
    exec "${qemu[@]}" "${@:4}"
}

run() {
    local name kind shim setting
    read -r name kind shim setting _ < <(awk -v name="$1" '$1 == name' <<< "$DRIVERS") ||
        fail "there is no driver named $1; see 'drivers.sh list'"
    [ -e "$root/ready" ] || fail "run 'drivers.sh setup' first"
    [ "$setting" = - ] || export "${setting?}"
    export EGL_PLATFORM=surfaceless DRIRC_CONFIGDIR=$root/usr/share/drirc.d \
        __EGL_VENDOR_LIBRARY_FILENAMES=$root/usr/share/glvnd/egl_vendor.d/50_mesa.json
    # Zink, and peers such as ncnn and llama.cpp, get the same Mesa's Vulkan driver for that GPU.
    local -A vulkan=([llvmpipe]=lvp [zink]=lvp [navi21]=radeon [xe]=intel)
    export VK_ICD_FILENAMES=$root/usr/share/vulkan/icd.d/${vulkan[$name]:-none}_icd.json
    case $kind:$name in
        arm:*) emulate arm64 "$arm_lib/lib${shim}_noop_drm_shim.so" "${@:2}" ;;
        emulated:*) emulate "$name" "" "${@:2}" ;;
        shim:*) export LD_PRELOAD=$lib/lib${shim}_noop_drm_shim.so ;;
        # Zink's descriptor buffers fail validation in its own read-back, whatever the program does.
        *:zink) export ZINK_DESCRIPTORS=lazy MESA_LOADER_DRIVER_OVERRIDE=zink GALLIUM_DRIVER=zink \
            VK_LAYER_PATH=$root/usr/share/vulkan/explicit_layer.d VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation ;;
        *:angle) export VK_ICD_FILENAMES=$root/usr/lib/chromium/vk_swiftshader_icd.json ;;
    esac
    LD_LIBRARY_PATH=$cache/$name:$lib exec "${@:2}"
}

case ${1:-}:$# in
    setup:1) for part in arm64 armhf amd64; do
            [ -e "$cache/$part/ready" ] || { "setup_$part"; touch "$cache/$part/ready"; }
        done ;;
    list:1) cut -c1-18,59- <<< "$DRIVERS" ;;
    run:[3-9] | run:??*) run "${@:2}" ;;
    *) fail "usage: drivers.sh setup | list | run NAME COMMAND..." ;;
esac
