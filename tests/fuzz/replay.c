/* Runs a fuzz target on the files named, with any compiler. */
#include <sys/stat.h>

#include "fuzz.h"

int main(int argc, char **argv)
{
    EXPECT(argc > 1);
    for (int i = 1; i < argc; i++) {
        struct stat about;
        FILE *stream = fopen(argv[i], "rb");
        EXPECT(stream && stat(argv[i], &about) == 0);
        uint8_t *data = malloc(about.st_size + 1);
        EXPECT(data);
        LLVMFuzzerTestOneInput(data, fread(data, 1, about.st_size, stream));
        free(data);
        fclose(stream);
    }
    return EXIT_SUCCESS;
}
