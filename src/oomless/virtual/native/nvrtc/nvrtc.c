// NVRTC. No kernel ever runs, so nothing is compiled. PyTorch opens this library by name, so it is built once for each
// name, with CUDA_MAJOR set to match.
#include <stdlib.h>
#include <string.h>

#include "stub.h"

enum { NVRTC_OUT_OF_MEMORY = 1, NO_SUCH_NAME = 10 };

static const char IMAGE[] = "// an empty kernel for the virtual GPU\n";
static const int ARCHITECTURES[] = {60, 61, 70, 75, 80, 86, 89, 90, 100, 120};

typedef struct Name {
    struct Name *next;
    char text[];
} Name;

typedef struct {
    Name *names;
} Program;

EXPORT int nvrtcVersion(int *major, int *minor) {
    *major = CUDA_MAJOR;
    *minor = CUDA_MAJOR == 12 ? 8 : 0;  // the first release of each that knows every gpu in the catalogue
    return 0;
}

EXPORT const char *nvrtcGetErrorString(int result) { return result ? "NVRTC_ERROR_INTERNAL_ERROR" : "NVRTC_SUCCESS"; }

EXPORT int nvrtcGetNumSupportedArchs(int *count) {
    *count = COUNT(ARCHITECTURES);
    return 0;
}

EXPORT int nvrtcGetSupportedArchs(int *architectures) {
    memcpy(architectures, ARCHITECTURES, sizeof ARCHITECTURES);
    return 0;
}

EXPORT int nvrtcCreateProgram(Program **program) {
    *program = calloc(1, sizeof **program);
    return *program ? 0 : NVRTC_OUT_OF_MEMORY;
}

EXPORT int nvrtcDestroyProgram(Program **program) {
    for (Name *name = *program ? (*program)->names : NULL, *next; name; name = next) {
        next = name->next;
        free(name);
    }
    free(*program);
    *program = NULL;
    return 0;
}

EXPORT int nvrtcAddNameExpression(Program *program, const char *expression) {
    Name *name = malloc(sizeof *name + strlen(expression) + 1);
    if (!name) return NVRTC_OUT_OF_MEMORY;
    strcpy(name->text, expression);
    name->next = program->names;
    program->names = name;
    return 0;
}

// The virtual driver finds a kernel under any name, so names need no mangling.
EXPORT int nvrtcGetLoweredName(Program *program, const char *expression, const char **lowered) {
    for (Name *name = program->names; name; name = name->next) {
        *lowered = name->text;
        if (strcmp(name->text, expression) == 0) return 0;
    }
    return NO_SUCH_NAME;
}

#define OUTPUT(kind, text)                                             \
    EXPORT int nvrtcGet##kind##Size(Program *program, size_t *size) { \
        *size = sizeof text;                                           \
        return 0;                                                      \
    }                                                                  \
    EXPORT int nvrtcGet##kind(Program *program, char *output) {       \
        memcpy(output, text, sizeof text);                             \
        return 0;                                                      \
    }

OUTPUT(CUBIN, IMAGE)
OUTPUT(LTOIR, IMAGE)
OUTPUT(NVVM, IMAGE)
OUTPUT(OptiXIR, IMAGE)
OUTPUT(PTX, IMAGE)
OUTPUT(ProgramLog, "")
SUCCEED(nvrtcCompileProgram)
SUCCEED(nvrtcSetFlowCallback)
SUCCEED(nvrtcSetPCHHeapSize)
