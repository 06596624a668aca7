// Runs thread IR that is written by hand.
#pragma once
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/thread/module.hpp"
#include "runtime/artifact/signature.hpp"
#include "support/test.hpp"

namespace tilejit::test {

using ir::Expr;
using ir::integer;

class Rig {
 public:
  explicit Rig(int threads, std::string_view target = "sm_90a");

  thread::Kernel& kernel() { return module_.kernels.front(); }
  Expr thread() { return ir::ref(kernel().thread_index); }
  Expr lane() { return thread() % 32; }
  Expr is_thread(int index) { return equal(thread(), integer(index)); }

  /// A tensor argument whose rows are `pitch` elements apart, or dense. `values` fill its memory from the start.
  ir::Buffer tensor(std::string name, DType dtype, const std::vector<int>& shape,
                    const std::vector<double>& values = {}, int pitch = 0);
  /// A tensor's memory, gaps included.
  std::vector<double> values(const ir::Buffer& tensor) const;
  int tensor_map(const ir::Buffer& tensor, std::vector<int> box, int swizzle_bytes);

  /// The start of a new tile, aligned to 1024 bytes.
  thread::Address shared(std::string name, DType dtype, int elements);
  thread::Registers declare(std::string name, DType dtype, int count);

  /// Gives "file:line", as reports spell it.
  std::string add(thread::StmtNode node, Location where = Location::current());
  std::string write(const thread::Address& target, const Expr& value, Location where = Location::current());
  Expr read(const thread::Address& source, Location where = Location::current());
  void barrier() { add(thread::Barrier{0, kernel().plan.threads}); }
  void when(const Expr& condition, const std::function<void()>& body);
  void repeat(int count, const std::function<void(const Expr&)>& body);

  /// Fills a new tile from `values` and makes it visible to every thread and to the async proxy.
  thread::Address filled(std::string name, DType dtype, const std::vector<double>& values);
  /// Registers of which thread t holds `count` values from `t * count` on.
  thread::Registers loaded(std::string name, DType dtype, int count, const std::vector<double>& values);
  /// A tensor that receives the threads' registers in that order.
  ir::Buffer stored(const thread::Registers& registers);
  /// A new mbarrier that all threads may use.
  thread::Address mbarrier(std::string name, int arrivals);

  void run(std::uint64_t seed = 0);
  /// Runs under several schedules, and checks that each reports a fault whose text has all of the parts.
  void expect_report(const std::vector<std::string>& parts);
  void expect_clean();

 private:
  struct alignas(256) Page {
    std::byte bytes[256];
  };

  thread::Block nested(const std::function<void()>& body);
  int argument_of(const ir::Buffer& tensor) const;

  thread::Module module_;
  Signature signature_;
  std::vector<BoundArgument> arguments_;
  std::vector<ir::Buffer> tensors_;
  std::deque<std::vector<Page>> memory_;
  thread::Block* block_;
};

/// `elements` further on.
thread::Address operator+(const thread::Address& address, const Expr& elements);
thread::Registers operator+(const thread::Registers& registers, const Expr& elements);
inline thread::Address start(const ir::Buffer& tensor) { return {tensor, integer(0)}; }
inline Expr value_of(const thread::Registers& element) { return ir::load(element.array, {element.index}); }

/// 0, 1, 2, ...
std::vector<double> counting(int count);

/// Integers from `low` to `low + 6`, which every tensor-core type holds.
std::vector<double> small_integers(int count, unsigned seed, int low = -3);

/// a[m][k] times b[n][k], as [m][n].
std::vector<double> product_of(const std::vector<double>& a, const std::vector<double>& b, int depth);

/// Where the byte at `offset` of an aligned tile goes under a swizzle of `width` bytes.
int swizzled(int offset, int width);

}  // namespace tilejit::test
