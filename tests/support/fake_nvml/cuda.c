/* A stand-in for libcuda.so.1, as far as `berth doctor --gpus` calls it.
 *
 * It numbers the cards that it can open, narrows them by CUDA_VISIBLE_DEVICES, and honours MPS's
 * limit if the control daemon's file exists. Each allocation adds a `context` line for NVML.
 * A card's `faulty` makes its results wrong, and its `unhideable` has it ignore the variable.
 */
#include "state.h"

enum { OK, OUT_OF_MEMORY = 2, NO_DEVICE = 100, MOST = 64 };

static Device visible[MOST], current;
static Size allocated[MOST];
static int count;

static Device named(const char *word, const Device *cards, int present) {
    char uuid[LINE];
    if (*word >= '0' && *word <= '9') return atoi(word) < present ? cards[atoi(word)] : 0;
    for (Device device = 1; find(device, "uuid", 0, uuid); device++)
        if (!strcmp(word, uuid) && may_open(number(device, "parent", device))) return device;
    return 0;
}

int cuInit(unsigned flags) {
    Device cards[MOST];
    int present = 0;
    for (Device device = 1; device <= (Device)number(0, "count", 0); device++) {
        if (may_open(device)) cards[present++] = device;
        if (number(device, "unhideable", 0)) visible[count++] = device;
    }
    char *words = strdup(getenv("CUDA_VISIBLE_DEVICES") ?: "");
    for (char *word = strtok(words, ","); word; word = strtok(NULL, ","))
        if (!(visible[count] = named(word, cards, present))) break;
        else count++;
    return count ? OK : NO_DEVICE;
}

int cuGetErrorName(int code, const char **name) {
    *name = code == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_OUT_OF_MEMORY";
    return OK;
}

int cuDeviceGetCount(int *result) { *result = count; return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = visible[ordinal]; return OK; }
int cuDevicePrimaryCtxRetain(Device *context, int device) { *context = device; return OK; }
int cuCtxSetCurrent(Device context) { current = context; return OK; }
int cuCtxSynchronize(void) { return usleep(20000), OK; }
int cuModuleLoadData(void **module, const char *image) { return OK; }
int cuModuleGetFunction(void **function, void *module, const char *name) { return OK; }

int cuDeviceGetUuid_v2(unsigned char *bytes, int device) {
    char text[LINE], *at = text + strlen("GPU");
    find(device, "uuid", 0, text);
    for (int place = 0; place < 16; place++, at += 2) sscanf(at += *at == '-', "%2hhx", bytes + place);
    return OK;
}

static Size limit(void) {
    char uuid[LINE], path[LINE], *entry;
    snprintf(path, LINE, "%s/nvidia-cuda-mps-control.pid", getenv("CUDA_MPS_PIPE_DIRECTORY") ?: "");
    find(current, "uuid", 0, uuid);
    entry = strstr(getenv("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT") ?: "", uuid);
    return entry && !access(path, F_OK) ? atol(entry + strlen(uuid) + 1) * MIB : ~0ULL;
}

int cuMemAlloc_v2(void **memory, size_t size) {
    if (allocated[current] + size > limit()) return OUT_OF_MEMORY;
    *memory = malloc(MIB);
    int file = open(getenv("FAKE_GPUS"), O_WRONLY | O_APPEND);
    dprintf(file, "%lu context %d %llu 90\n", current, getpid(), (allocated[current] += size) / MIB);
    return close(file), OK;
}

int cuMemcpyDtoH_v2(void *host, void *memory, size_t size) { return memcpy(host, memory, size), OK; }

int cuLaunchKernel(void *function, unsigned blocks, unsigned gy, unsigned gz, unsigned threads,
                   unsigned by, unsigned bz, unsigned shared, void *stream, void **arguments,
                   void **extra) {
    unsigned *results = *(unsigned **)arguments[0], factor = 1, term = 0;
    for (unsigned left = *(unsigned *)arguments[1]; left; left--)
        factor *= 1664525, term = term * 1664525 + 1013904223;
    for (unsigned place = 0; place < blocks * threads; place++) results[place] = place * factor + term;
    results[7] ^= number(current, "faulty", 0);
    return OK;
}
