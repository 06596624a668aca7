#include "runtime/driver/workspace_pool.hpp"

#include <bit>
#include <memory>
#include <tuple>

#include "base/error.hpp"

namespace tilejit::cuda {
namespace {

/// The most that the pool holds on to while no launch needs it.
constexpr std::uint64_t kept_workspace_bytes = std::uint64_t{256} << 20;

}  // namespace

Address WorkspacePool::allocate(std::size_t bytes, CUstream_st* stream) {
  std::call_once(created_, [&] {
    constexpr std::string_view action = "create a memory pool for workspaces";
    const PoolProperties properties{.device = device_};
    std::uint64_t kept = kept_workspace_bytes;
    driver_->check(driver_->create_pool(&handle_, &properties), action);
    driver_->check(driver_->set_pool_attribute(handle_, PoolAttribute::release_threshold, &kept), action);
  });
  Address address = 0;
  if (const Status status = driver_->allocate_async(&address, bytes, handle_, stream); status != Status::success) {
    driver_->raise(status, fmt::format("allocate a workspace of {} bytes", bytes));
  }
  return address;
}

Address WorkspacePool::allocate_for_graph(std::size_t bytes, const Sequence& users, CUgraph_st* graph) {
  const std::scoped_lock lock(mutex_);
  for (const GraphBlock& block : blocks_) {
    if (block.users == users && block.bytes >= bytes) return block.address;
  }
  constexpr std::string_view action = "give a graph its workspace";
  const auto stream = new_stream(*driver_);
  const Address address = allocate(bytes, stream.get());
  GraphBlock& block = blocks_.emplace_back();
  std::tie(block.pool, block.users, block.bytes, block.address) = std::tuple(this, users, bytes, address);
  // The driver's own thread runs this, and may make no CUDA call.
  const auto abandon = [](void* data) {
    auto& dead = *static_cast<GraphBlock*>(data);
    WorkspacePool& pool = *dead.pool;
    dead.abandoned = true;
    pool.has_abandoned_ = true;
  };
  try {
    CUuserObject_st* owner = nullptr;
    driver_->check(driver_->synchronize_stream(stream.get()), action);
    driver_->check(driver_->create_user_object(&owner, &block, abandon, 1, unsynchronized_destructor), action);
    driver_->check(driver_->retain_user_object(graph, owner, 1, move_reference), action);
  } catch (const Error&) {
    driver_->free_async(address, stream.get());
    blocks_.pop_back();
    throw;
  }
  return address;
}

void WorkspacePool::reclaim() {
  if (!has_abandoned_.load(std::memory_order_relaxed) || !has_abandoned_.exchange(false)) return;
  const RelaxedCapture relaxed(*driver_);
  const auto stream = new_stream(*driver_);
  const std::scoped_lock lock(mutex_);
  blocks_.remove_if([&](const GraphBlock& block) {
    return block.abandoned && driver_->free_async(block.address, stream.get()) == Status::success;
  });
}

WorkspaceLease::WorkspaceLease(WorkspacePool& pool, std::size_t bytes, CUstream_st* stream)
    : relaxed_(*pool.driver_), driver_(pool.driver_), stream_(stream) {
  pool.reclaim();
  std::uint64_t id = 0;
  CUgraph_st* graph = nullptr;
  driver_->check(driver_->capture_info(stream, &capture_, &id, &graph, nullptr, nullptr), "use the stream");
  if (capture_ == CaptureStatus::none) {
    address_ = pool.allocate(bytes, stream);
  } else if (capture_ == CaptureStatus::active) {
    address_ = pool.allocate_for_graph(bytes, {id, stream, std::this_thread::get_id()}, graph);
  } else {
    fail("can't launch: an earlier error has invalidated the stream's graph capture.");
  }
}

WorkspaceLease::~WorkspaceLease() {
  if (capture_ == CaptureStatus::none) driver_->free_async(address_, stream_);
}

void* WorkspaceLease::data() const { return std::bit_cast<void*>(address_); }

}  // namespace tilejit::cuda
