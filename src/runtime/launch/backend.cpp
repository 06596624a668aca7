#include "runtime/launch/backend.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "runtime/artifact/geometry.hpp"

namespace tilejit::detail {
namespace {

/// New host memory is filled with ones, a NaN in every float type, so that an element that a kernel forgot can't pass
/// for an earlier result. Beyond this many bytes it isn't, so that a huge, sparsely used array costs nothing.
constexpr std::size_t poisoned_bytes = std::size_t{64} << 20;

}  // namespace

std::shared_ptr<void> Backend::allocate(std::size_t bytes) const {
  if (bytes == 0) return nullptr;
  if (gpu) return {gpu->allocate(bytes), [owner = &*gpu](void* memory) { owner->free(memory); }};
  void* memory = nullptr;
  if (posix_memalign(&memory, allocation_alignment, bytes) != 0) fail("can't allocate {} bytes on {}.", bytes, name);
  std::memset(memory, 0xff, std::min(bytes, poisoned_bytes));
  return {memory, [](void* owned) { std::free(owned); }};
}

void Backend::write(void* memory, const void* source, std::size_t bytes) const {
  if (bytes == 0) return;
  if (gpu) {
    gpu->write(memory, source, bytes);
  } else {
    std::memcpy(memory, source, bytes);
  }
}

void Backend::read(const void* memory, void* destination, std::size_t bytes) const {
  if (bytes == 0) return;
  if (gpu) {
    gpu->read(memory, destination, bytes);
  } else {
    std::memcpy(destination, memory, bytes);
  }
}

void Backend::copy(void* memory, const void* source, std::size_t bytes, Stream stream) const {
  if (gpu) {
    gpu->copy(memory, source, bytes, stream.handle());
  } else {
    std::memcpy(memory, source, bytes);
  }
}

void Backend::fill(void* memory, unsigned char value, std::size_t bytes, Stream stream) const {
  if (bytes == 0) return;
  if (gpu) {
    gpu->fill(memory, value, bytes, stream.handle());
  } else {
    std::memset(memory, value, bytes);
  }
}

}  // namespace tilejit::detail
