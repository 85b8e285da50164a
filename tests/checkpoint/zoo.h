/* A small model with every feature of the file format. format1.safetensors is a run of it. */
#ifndef TESTS_ZOO_H
#define TESTS_ZOO_H

#include <talweg/talweg.h>

#define FORMAT_1_FILE TESTS_DIR "/checkpoint/format1.safetensors"
#define ODD_NAME "na\xC3\xAFve \"name\"\\\n"

/* Allocated, and all zeros. It asserts nothing, since the fuzzer uses it too. */
talweg_status create_zoo(talweg_optimizer **out, talweg_device *device);

#endif
