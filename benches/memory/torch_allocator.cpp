// PyTorch's caching allocator behind a C interface, with no tensor or interpreter in the way.

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

namespace caching = c10::cuda::CUDACachingAllocator;

// The rest of PyTorch would set this hook, which no header declares.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*hook)(DeviceIndex));
}

extern "C" {

void torch_init() {
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    caching::init(c10::cuda::device_count());
}

// Null when the device is out of memory.
void* torch_alloc(size_t bytes, cudaStream_t stream) {
    try {
        return caching::raw_alloc_with_stream(bytes, stream);
    } catch (const c10::OutOfMemoryError&) {
        return nullptr;
    }
}

void torch_free(void* block) { caching::raw_delete(block); }

// Frees a block that a second stream has used, as dropping a tensor after `record_stream` does.
void torch_free_after(void* block, cudaStream_t other) {
    const c10::Device device(c10::DeviceType::CUDA, 0);
    const c10::DataPtr owner(block, block, caching::get()->raw_deleter(), device);
    caching::recordStream(owner, c10::cuda::getStreamFromExternal(other, 0));
}

void torch_reset() {
    caching::emptyCache();
    caching::resetPeakStats(0);
}

size_t torch_peak_reserved() { return caching::getDeviceStats(0).reserved_bytes[0].peak; }
}
