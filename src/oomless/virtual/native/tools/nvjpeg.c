// JPEG coding on the gpu, which is refused: the sizes of its images and buffers are not modelled.
#include "stub.h"

#define REASON "the virtual GPU does not code JPEG images; decode them on the CPU"

enum { NVJPEG_NOT_SUPPORTED = 9 };

REFUSE(nvjpegBufferDeviceCreate, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegBufferPinnedCreate, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegCreateEx, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegCreateSimple, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecode, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecodeBatched, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecodeBatchedInitialize, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecodeBatchedSupported, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecodeJpegDevice, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecodeJpegHost, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecodeJpegTransferToDevice, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecodeParamsCreate, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecodeParamsSetOutputFormat, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecoderCreate, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegDecoderStateCreate, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegEncodeImage, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegEncodeRetrieveBitstreamDevice, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegEncoderParamsCreate, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegEncoderParamsSetQuality, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegEncoderParamsSetSamplingFactors, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegEncoderStateCreate, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegGetImageInfo, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegJpegStateCreate, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegJpegStateDestroy, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegJpegStreamCreate, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegJpegStreamParse, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegJpegStreamParseHeader, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegStateAttachDeviceBuffer, NVJPEG_NOT_SUPPORTED, REASON)
REFUSE(nvjpegStateAttachPinnedBuffer, NVJPEG_NOT_SUPPORTED, REASON)
