// The profiler's interface. torch.profiler runs, and sees no activity on the gpu.
#include "stub.h"

enum { NO_MORE_RECORDS = 12, CUPTI_NOT_SUPPORTED = 27 };

EXPORT int cuptiGetVersion(uint32_t *version) {
    *version = runtime_version() >= 13000 ? 130000 : 18;
    return 0;
}

EXPORT int cuptiSubscribe(void **subscriber) {
    *subscriber = fresh_handle();
    return 0;
}

EXPORT int cuptiGetResultString(int result, const char **text) {
    *text = result ? "CUPTI_ERROR_NOT_SUPPORTED" : "CUPTI_SUCCESS";
    return 0;
}

EXPORT int cuptiGetCallbackName(int domain, uint32_t callback, const char **name) {
    *name = "";
    return 0;
}

EXPORT int cuptiActivityGetNextRecord(void) { return NO_MORE_RECORDS; }

EXPORT int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *dropped) {
    *dropped = 0;
    return 0;
}

SUCCEED(cuptiActivityDisable)
SUCCEED(cuptiActivityEnable)
SUCCEED(cuptiActivityEnableCudaEventDeviceTimestamps)
SUCCEED(cuptiActivityEnableDriverApi)
SUCCEED(cuptiActivityEnableRuntimeApi)
SUCCEED(cuptiActivityFlushAll)
SUCCEED(cuptiActivityPopExternalCorrelationId)
SUCCEED(cuptiActivityPushExternalCorrelationId)
SUCCEED(cuptiActivityRegisterCallbacks)
SUCCEED(cuptiActivityRegisterTimestampCallback)
SUCCEED(cuptiActivitySetAttribute)
SUCCEED(cuptiEnableCallback)
SUCCEED(cuptiEnableDomain)
SUCCEED(cuptiFinalize)
SUCCEED(cuptiUnsubscribe)

#define NO_COUNTERS "the virtual GPU has no hardware counters"
REFUSE(cuptiEventGetAttribute, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiEventGetIdFromName, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiEventGroupGetAttribute, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiEventGroupReadEvent, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiEventGroupSetAttribute, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiEventGroupSetDisable, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiEventGroupSetEnable, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiEventGroupSetsCreate, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiEventGroupSetsDestroy, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiGetDeviceId, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiMetricEnumEvents, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiMetricGetAttribute, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiMetricGetIdFromName, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiMetricGetNumEvents, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiMetricGetValue, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
REFUSE(cuptiSetEventCollectionMode, CUPTI_NOT_SUPPORTED, NO_COUNTERS)
