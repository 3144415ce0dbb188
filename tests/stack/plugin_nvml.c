/* The stand-in for NVML, with the further calls that HAMi's device plugin makes. */
#include "../support/fake_nvml/nvml.c"

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
const char *nvmlErrorString(int code) { return "an error of the stand-in"; }
int nvmlDeviceGetIndex(Device device, unsigned *index) { *index = device - 1; return OK; }

int nvmlDeviceGetCudaComputeCapability(Device device, int *major, int *minor) {
    *major = 8, *minor = 0;
    return OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Device *device) {
    char own[LINE];
    for (*device = 1; find(*device, "uuid", 0, own); ++*device)
        if (!strcmp(own, uuid)) return OK;
    return NOT_FOUND;
}
