/* A stand-in for libnvidia-ml.so.1, under NVIDIA's own Python binding.
 *
 * Every call reads the file that FAKE_GPUS names, so a test can change the cards at any time.
 * Its lines are `DEVICE KEY VALUE`, and __init__.py writes them. A handle is a device's number,
 * from 1; device 0 is the driver. Memory is in MiB there. `refuse:CALL` gives a call's error.
 */
#include <signal.h>

#include "state.h"

enum { OK, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6,
       INSUFFICIENT_SIZE, DRIVER_NOT_LOADED = 9, VERSION_MISMATCH = 25 };

typedef struct { char old_id[16]; unsigned domain, bus, device, kind, subsystem; char id[32]; } Pci;
typedef struct { Size total, free, used; } Memory;
typedef struct { unsigned version; Size total, reserved, free, used; } MemoryV2;
typedef struct { unsigned pid; Size memory; unsigned gi, ci; } Process;
typedef struct { unsigned pid; Size time; unsigned sm, memory, encoder, decoder; } Sample;

static int users;
static FILE *control; /* Open from init to shutdown, as /dev/nvidiactl is. */

static int refusal(Device device, const char *call) {
    char key[128];
    snprintf(key, sizeof key, "refuse:%s", call);
    if (!users) return UNINITIALIZED;
    return number(device, key, number(device, "refuse:all", number(0, key, OK)));
}

#define ENTER(device) do { int code = refusal(device, __func__); if (code) return code; } while (0)

static int give(Device device, const char *key, unsigned *result) {
    long value = number(device, key, -1);
    if (value < 0) return NOT_SUPPORTED;
    *result = value;
    return OK;
}

static int give_text(Device device, const char *key, char *result, unsigned size) {
    char text[LINE];
    if (!find(device, key, 0, text)) return NOT_SUPPORTED;
    return (unsigned)snprintf(result, size, "%s", text) < size ? OK : INSUFFICIENT_SIZE;
}

int nvmlInitWithFlags(unsigned flags) {
    if (!number(0, "count", 0)) return DRIVER_NOT_LOADED;
    if (!users++) control = fopen(getenv("FAKE_GPUS"), "re");
    return OK;
}

int nvmlShutdown(void) {
    if (!users) return UNINITIALIZED;
    if (!--users) fclose(control);
    return OK;
}

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    ENTER(0);
    return give_text(0, "version", text, size);
}

int nvmlDeviceGetCount_v2(unsigned *count) { ENTER(0); return give(0, "count", count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
    if (index >= number(0, "count", 0)) return INVALID_ARGUMENT;
    ENTER(index + 1);
    if (!may_open(index + 1)) return NO_PERMISSION;
    *device = index + 1;
    return OK;
}

int nvmlDeviceGetUUID(Device device, char *text, unsigned size) {
    ENTER(device);
    return give_text(device, "uuid", text, size);
}

int nvmlDeviceGetName(Device device, char *text, unsigned size) {
    ENTER(device);
    return give_text(device, "name", text, size);
}

int nvmlDeviceGetPciInfo_v3(Device device, Pci *pci) {
    ENTER(device);
    *pci = (Pci){.domain = number(device, "domain", 0)};
    return give(device, "bus", &pci->bus);
}

int nvmlDeviceGetMinorNumber(Device d, unsigned *minor) { ENTER(d); return give(d, "minor", minor); }
int nvmlDeviceGetComputeMode(Device d, unsigned *mode) { ENTER(d); return give(d, "mode", mode); }
int nvmlDeviceGetGpuInstanceId(Device d, unsigned *id) { ENTER(d); return give(d, "gi", id); }
int nvmlDeviceGetComputeInstanceId(Device d, unsigned *id) { ENTER(d); return give(d, "ci", id); }

int nvmlDeviceGetMigMode(Device device, unsigned *now, unsigned *pending) {
    ENTER(device);
    return give(device, "mig", now) ?: give(device, "mig", pending);
}

int nvmlDeviceGetMaxMigDeviceCount(Device device, unsigned *count) {
    ENTER(device);
    *count = number(device, "mig", 0) ? 7 : 0;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device device, unsigned index, Device *instance) {
    char text[LINE];
    ENTER(device);
    return find(device, "instance", index, text) && (*instance = atol(text)) ? OK : NOT_FOUND;
}

/* After the listed compute processes come those of cuda.c, for as long as they live. */
static int context(Device device, const char *list, unsigned place, char text[LINE]) {
    if (strcmp(list, "compute")) return 0;
    for (unsigned listed = 0; find(device, list, listed, text); listed++) place--;
    for (unsigned line = 0; find(device, "context", line, text); line++)
        if ((!kill(atoi(text), 0) || errno == EPERM) && !place--) return 1;
    return 0;
}

/* Lines of `PID MIB PERCENT`. A size of -1 is NVML_VALUE_NOT_AVAILABLE. */
static int process(Device device, const char *list, unsigned place, Process *one, unsigned *sm) {
    char text[LINE];
    long size;
    if (!find(device, list, place, text) && !context(device, list, place, text)) return 0;
    sscanf(text, "%u %ld %u", &one->pid, &size, sm);
    one->memory = size < 0 ? ~0ULL : size * MIB;
    one->gi = one->ci = ~0U;
    return 1;
}

static int processes(Device device, const char *list, unsigned *count, Process *result) {
    Process one;
    unsigned found = 0, room = *count, sm;
    if (number(device, "mig", 0)) return NO_PERMISSION;
    for (; process(device, list, found, &one, &sm); found++)
        if (found < room) result[found] = one;
    *count = found;
    return found > room ? INSUFFICIENT_SIZE : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, Process *result) {
    ENTER(device);
    return processes(device, "compute", count, result);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Device device, unsigned *count, Process *result) {
    ENTER(device);
    return processes(device, "graphics", count, result);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(Device device, unsigned *count, Process *result) {
    ENTER(device);
    return processes(device, "mps", count, result);
}

static int is_in_mig(Device device) {
    return number(device, "mig", 0) || number(device, "gi", -1) >= 0;
}

int nvmlDeviceGetProcessUtilization(Device device, Sample *result, unsigned *count, Size since) {
    Process one;
    unsigned found = 0, room = result ? *count : 0, sm;
    ENTER(device);
    if (is_in_mig(device)) return NOT_SUPPORTED;
    for (unsigned place = 0; process(device, "compute", place, &one, &sm); place++)
        if (sm && found++ < room) result[found - 1] = (Sample){one.pid, since + 1, sm, 0, 0, 0};
    *count = found;
    return !found ? NOT_FOUND : found > room ? INSUFFICIENT_SIZE : OK;
}

int nvmlDeviceGetUtilizationRates(Device device, unsigned rates[2]) {
    Process one;
    unsigned sm, sum = number(device, "utilisation", 0);
    ENTER(device);
    if (is_in_mig(device)) return NOT_SUPPORTED;
    for (unsigned place = 0; process(device, "compute", place, &one, &sm); place++) sum += sm;
    rates[0] = sum < 100 ? sum : 100, rates[1] = 0;
    return OK;
}

static int memory(Device device, MemoryV2 *result) {
    if (number(device, "mig", 0)) return NO_PERMISSION;
    if (number(device, "memory", -1) < 0) return NOT_SUPPORTED;
    result->total = number(device, "memory", 0) * MIB;
    result->reserved = number(device, "reserved", 0) * MIB;
    result->used = number(device, "used", 0) * MIB;
    result->free = result->total - result->reserved - result->used;
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(Device device, MemoryV2 *result) {
    ENTER(device);
    return result->version == (sizeof *result | 2 << 24) ? memory(device, result) : VERSION_MISMATCH;
}

int nvmlDeviceGetMemoryInfo(Device device, Memory *result) {
    MemoryV2 split = {0};
    ENTER(device);
    int code = memory(device, &split);
    *result = (Memory){split.total, split.free, split.used + split.reserved};
    return code;
}

int nvmlDeviceGetTopologyCommonAncestor(Device one, Device other, unsigned *level) {
    char key[32];
    ENTER(one);
    snprintf(key, sizeof key, "level:%ld", number(other, "bus", 0));
    *level = number(one, key, number(one, "level", 30));
    return OK;
}

/* Lines of `STATE KIND DOMAIN BUS DEVICE`, of which the last four are the remote's. */
static int nvlink(Device device, unsigned link, unsigned *state, unsigned *kind, Pci *pci) {
    char text[LINE];
    if (!find(device, "nvlink", link, text)) return link ? INVALID_ARGUMENT : NOT_SUPPORTED;
    sscanf(text, "%u %u %u %u %u", state, kind, &pci->domain, &pci->bus, &pci->device);
    return OK;
}

int nvmlDeviceGetNvLinkState(Device device, unsigned link, unsigned *state) {
    ENTER(device);
    return nvlink(device, link, state, &(unsigned){0}, &(Pci){0});
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Device device, unsigned link, unsigned *kind) {
    ENTER(device);
    return nvlink(device, link, &(unsigned){0}, kind, &(Pci){0});
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device device, unsigned link, Pci *pci) {
    ENTER(device);
    return nvlink(device, link, &(unsigned){0}, &(unsigned){0}, pci);
}
