/* The file of cards, which both stand-in libraries read. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINE 256
#define MIB (1ULL << 20)
typedef unsigned long Device;
typedef unsigned long long Size;

/* The value in the line that has this device and key, after `skip` such lines. */
static int find(Device device, const char *key, unsigned skip, char value[LINE]) {
    char line[LINE], start[LINE];
    int length = snprintf(start, LINE, "%lu %s ", device, key), found = 0;
    FILE *file = fopen(getenv("FAKE_GPUS") ?: "", "re");
    while (file && !found && fgets(line, LINE, file))
        found = !strncmp(line, start, length) && !skip--;
    if (found) strcpy(value, line + length), value[strcspn(value, "\n")] = 0;
    if (file) fclose(file);
    return found;
}

static long number(Device device, const char *key, long otherwise) {
    char value[LINE];
    return find(device, key, 0, value) ? atol(value) : otherwise;
}

/* A device file without a driver gives ENXIO, but first the device controller gives EPERM. */
static int may_open(Device device) {
    char path[LINE];
    if (!find(device, "file", 0, path)) return 1;
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    return descriptor < 0 ? errno != EPERM : !close(descriptor);
}
