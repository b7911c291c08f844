// An NVRTC that has a version, MAJOR.MINOR, and compiles nothing.
#include <nvrtc.h>

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = MAJOR;
    *minor = MINOR;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
    *count = 3;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *archs) {
    archs[0] = 75, archs[1] = 80, archs[2] = 90;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult status) { return "the stand-in compiles nothing"; }

#define REFUSED \
    { return NVRTC_ERROR_INTERNAL_ERROR; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int count, const char *const *headers,
                               const char *const *names) REFUSED
nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) REFUSED
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) REFUSED
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) REFUSED
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) REFUSED
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) REFUSED
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) REFUSED
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size) REFUSED
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx) REFUSED
