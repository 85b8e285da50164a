/* A card counts if it has a node in /dev. A container's /sys also lists those that it was not
 * given. */
#include "device/cards.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_RENDER_NODE = 128,
    RENDER_NODES = 64
};

typedef struct {
    cl_uint id;
    const char *name;
    const char *own_node; /* of a driver that needs no render node */
    const char *remedy;
} vendor;

#define INSTALL_MESA                                                                               \
    "install Mesa's (Debian: mesa-opencl-icd; Fedora: mesa-libOpenCL; Arch: opencl-mesa)"
#define RENDER_ACCESS " You also need access to /dev/dri, which the group \"render\" gives."

static const vendor vendors[] = {
    {0x10DE, "NVIDIA", "/dev/nvidiactl",
     "Install NVIDIA's OpenCL driver (Debian: nvidia-opencl-icd; Arch: opencl-nvidia). A container "
     "usually has it, and lacks only the file that names it: mkdir -p /etc/OpenCL/vendors && echo "
     "libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd"},
    {0x1002, "AMD", "/dev/kfd",
     "Install ROCm's OpenCL runtime, or " INSTALL_MESA " and set "
     "RUSTICL_ENABLE=radeonsi." RENDER_ACCESS},
    {0x8086, "Intel", NULL,
     "Install Intel's OpenCL runtime (Debian: intel-opencl-icd; Fedora and Arch: "
     "intel-compute-runtime), or " INSTALL_MESA " and set RUSTICL_ENABLE=iris." RENDER_ACCESS},
};

const char tw_driver_advice[] =
#if defined(_WIN32)
    "install the graphics driver from AMD, Intel or NVIDIA, which includes OpenCL, or \"Intel CPU "
    "Runtime for OpenCL Applications\" to run on the CPU";
#elif defined(__APPLE__)
    "macOS includes OpenCL, but a virtual machine may have no device for it. To run on the CPU: "
    "brew install pocl opencl-icd-loader, and configure Talweg with "
    "-DOpenCL_LIBRARY=$(brew --prefix opencl-icd-loader)/lib/libOpenCL.dylib";
#else
    "install your GPU's OpenCL driver, or PoCL to run on the CPU (Debian and Ubuntu: apt install "
    "pocl-opencl-icd; Fedora: dnf install pocl; Arch: pacman -S pocl; openSUSE: zypper install "
    "pocl)";
#endif

/* 0 if there is no such node. */
static unsigned long vendor_of_render_node(int node)
{
    char path[64], id[sizeof "0x0000"] = "";
    snprintf(path, sizeof path, "/dev/dri/renderD%d", node);
    if (!tw_exists(path))
        return 0;
    snprintf(path, sizeof path, "/sys/class/drm/renderD%d/device/vendor", node);
    tw_file file;
    const bool known = tw_file_open(&file, path) == TALWEG_OK &&
                       tw_file_read(file, 0, id, sizeof id - 1) == TALWEG_OK;
    tw_file_close(file);
    return known ? strtoul(id, NULL, 16) : 0;
}

static bool has_card(const vendor *maker)
{
    for (int node = FIRST_RENDER_NODE; node < FIRST_RENDER_NODE + RENDER_NODES; node++)
        if (vendor_of_render_node(node) == maker->id)
            return true;
    return maker->own_node && tw_exists(maker->own_node);
}

static bool is_listed(const vendor *maker, const tw_device_info *devices, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (devices[i].type & CL_DEVICE_TYPE_GPU && devices[i].vendor == maker->id)
            return true;
    return false;
}

void tw_advise_on_cards(char *out, size_t size, const tw_device_info *devices, size_t count)
{
    *out = '\0';
    for (const vendor *maker = vendors; maker < vendors + TW_COUNT(vendors); maker++) {
        const size_t used = strlen(out);
        if (!is_listed(maker, devices, count) && has_card(maker))
            snprintf(out + used, size - used,
                     "%sAn %s GPU is present, but no OpenCL platform shows it. %s",
                     used ? "\n" : "", maker->name, maker->remedy);
    }
}
