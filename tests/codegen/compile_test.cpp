// Every form that the printer can emit goes through NVRTC and ptxas, in a few large kernels.
#include "codegen/kernel_builder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using ir::Expr;
using ir::Op;
using ir::Space;
using enum DType;

/// No array fell into local memory, no wgmma was serialised, and nothing drew a warning.
void check_compiles_cleanly(const KernelBuilder& builder) {
  const std::string log = builder.compile();
  CHECK_THAT(log, contains(" 0 bytes stack frame, 0 bytes spill stores") && !contains("(C75") && !contains("warning"));
}

bool is_legal(Op op, DType dtype) {
  if (op == Op::min_nan || op == Op::max_nan || op >= Op::exp) return is_float(dtype);
  const bool integers_only =
      (op >= Op::remainder && op <= Op::floor_mod) || (op >= Op::bit_and && op <= Op::shift_right);
  return !(op >= Op::logical_and && op <= Op::logical_not) && (!integers_only || is_integer(dtype));
}

bool is_unary(Op op) {
  return op == Op::negate || op == Op::abs || op == Op::bit_not || (op >= Op::exp && op != Op::pow);
}

void add_accesses(KernelBuilder& builder, const thread::Address& source, const thread::Address& target,
                  const Expr& guard) {
  const DType dtype = source.buffer->dtype;
  const ir::Var value = ir::make_var("value", dtype);
  builder.add(thread::Read{value, source, guard});
  builder.add(thread::Write{target, ir::ref(value), guard});
  for (int bytes = std::max(4, size_of(dtype)); bytes <= 16; bytes *= 2) {
    const thread::Registers registers = builder.declare("vector", dtype, bytes / size_of(dtype));
    builder.add(thread::ReadVector{registers, source, bytes, guard});
    builder.add(thread::WriteVector{target, registers, bytes, guard});
  }
}

void add_wgmma(KernelBuilder& builder, DType a_type, DType b_type, int n, bool a_in_registers, bool transposed) {
  thread::Wgmma wgmma{.c = builder.unknown(arithmetic_type(a_type), n / 2), .n = n, .a_type = a_type, .b_type = b_type};
  if (a_in_registers) {
    wgmma.a = builder.unknown(a_type, 16 / size_of(a_type));
    builder.add(thread::Pin{wgmma.a.array});
  } else {
    wgmma.a_descriptor = builder.unknown(u64);
    wgmma.a_mn_major = transposed;
  }
  wgmma.b_descriptor = builder.unknown(u64);
  wgmma.b_mn_major = transposed;
  wgmma.accumulate = transposed ? ir::boolean(true) : ir::less(ir::integer(0), ir::ref(builder.kernel().block_index));
  builder.add(thread::Pin{wgmma.c.array});
  builder.add(thread::Signal::wgmma_fence);
  builder.add(wgmma);
  builder.add(thread::Signal::wgmma_commit);
  builder.add(thread::WaitGroup{thread::WaitGroup::Kind::wgmma, 0});
  builder.add(thread::Pin{wgmma.c.array});
  builder.keep(wgmma.c);
}

}  // namespace

TEST_CASE("every operation compiles") {
  KernelBuilder builder(GENERATE("sm_80", "sm_90a"));
  for (const DType dtype : {f32, f64, i32, u32, i64, u64}) {
    const Expr a = builder.unknown(dtype), b = builder.unknown(dtype);
    for (auto op = Op::add; op <= Op::round; op = static_cast<Op>(static_cast<int>(op) + 1)) {
      if (!is_legal(op, dtype)) continue;
      builder.keep(is_unary(op) ? ir::apply(op, {a}) : ir::apply(op, {a, b}));
      if (!is_unary(op)) builder.keep(ir::apply(op, {a, ir::integer(3, dtype)}));
    }
  }
  const Expr yes = builder.unknown(boolean), no = builder.unknown(boolean);
  builder.keep(ir::either(ir::both(yes, no), ir::negation(yes)));
  builder.keep(ir::apply(Op::warp_uniform, {builder.thread_index() / 32}));
  for (const DType dtype : all_dtypes()) {
    const Expr scalar = builder.scalar(ir::make_var("scalar", dtype));
    builder.keep(ir::select(yes, scalar, ir::constant(dtype, from_double(-1e30, dtype))));
    builder.add(thread::Print{"100% \"safe\"\\\n", {scalar}});
  }
  // The same name twice, and names that the printer's own code uses.
  for (const char* source : {"__device__ float max(float x) { return x; }",
                             "using f32 = int; __device__ double max(float x) { return 2 * x; } // \\"}) {
    builder.keep(
        ir::call(std::make_shared<ir::DeviceFunction>(ir::DeviceFunction{"max", source}), f32, {builder.unknown(f32)}));
  }
  CHECK_THAT(builder.compile(), contains("test_kernel") && !contains("error"));
}

TEST_CASE("every conversion compiles") {
  KernelBuilder builder(GENERATE("sm_80", "sm_90a"));
  for (const DType from : all_dtypes()) {
    const Expr value = builder.unknown(from);
    for (const DType to : all_dtypes()) {
      builder.keep(ir::cast(to, value));
      if (size_of(to) == size_of(from)) builder.keep(ir::reinterpret(to, value));
    }
  }
  check_compiles_cleanly(builder);
}

TEST_CASE("every load and store compiles") {
  KernelBuilder builder(GENERATE("sm_80", "sm_90a"));
  for (const Expr& guard : {ir::boolean(true), builder.unknown(boolean)}) {
    for (const DType dtype : {f32, f64, bf16, i8, i16, i32, u32, i64, u64, boolean}) {
      const auto address = [&](Space space) { return builder.address(space, dtype); };
      const thread::Address read_only{builder.pointer("input", dtype, true),
                                      ir::cast(i64, builder.thread_index()) * 16};
      add_accesses(builder, read_only, address(Space::shared), guard);
      add_accesses(builder, address(Space::shared), address(Space::global), guard);
      add_accesses(builder, address(Space::global), address(Space::global), guard);
    }
  }
  for (const int bytes : {4, 8, 16}) {
    for (const Expr& valid : {ir::integer(bytes), builder.unknown(i32)}) {
      builder.add(
          thread::AsyncCopy{builder.address(Space::shared, f16), builder.address(Space::global, f16), bytes, valid});
    }
  }
  builder.add(thread::Signal::async_copy_commit);
  builder.add(thread::WaitGroup{thread::WaitGroup::Kind::async_copy, 1});
  builder.add(thread::Signal::warp_sync);
  builder.add(thread::Barrier{1, 128});
  check_compiles_cleanly(builder);
}

TEST_CASE("every atomic compiles") {
  KernelBuilder builder(GENERATE("sm_80", "sm_90a"));
  const Expr guard = builder.unknown(boolean);
  for (const DType dtype : {f16, bf16, f32, f64, i16, u16, i32, u32, i64, u64}) {
    const Expr value = builder.unknown(dtype);
    for (const Op op : {Op::add, Op::min, Op::max}) {
      for (const Space space : {Space::global, Space::shared}) {
        const ir::Var previous = ir::make_var("previous", dtype);
        builder.add(thread::Atomic{op, builder.address(space, dtype), value, ir::boolean(true)});
        builder.add(thread::Atomic{op, builder.address(space, dtype), value, guard, previous});
        builder.keep(ir::ref(previous));
      }
    }
  }
  check_compiles_cleanly(builder);
}

TEST_CASE("every hand-over compiles") {
  const bool hopper = GENERATE(false, true);
  KernelBuilder builder(hopper ? "sm_90a" : "sm_80");
  for (const DType dtype : {i32, u32, i64, u64}) {
    const thread::Address flag = builder.address(Space::global, dtype);
    const Expr value = builder.unknown(dtype);
    builder.add(thread::AwaitFlag{flag, value});
    for (const Op op : {Op::add, Op::min, Op::max}) {
      for (const ir::Ordering order : {ir::Ordering{true, false}, {false, true}, {true, true}}) {
        const ir::Var previous = ir::make_var("previous", dtype);
        builder.add(thread::Atomic{op, flag, value, ir::boolean(true), nullptr, order});
        builder.add(thread::Atomic{op, flag, value, builder.unknown(boolean), previous, order});
        builder.keep(ir::ref(previous));
      }
    }
  }
  if (hopper) builder.add(thread::Signal::global_proxy_fence);
  check_compiles_cleanly(builder);
}

TEST_CASE("register arrays stay in registers") {
  KernelBuilder builder(GENERATE("sm_80", "sm_90a"));
  constexpr int count = 32;
  for (const DType dtype : all_dtypes()) {
    const thread::Registers source = builder.unknown(dtype, count);
    const thread::Registers reversed = builder.declare("reversed", dtype, count);
    const ir::Var i = ir::make_index("i", count);
    const thread::Assign reverse{{reversed.array, ir::ref(i)},
                                 ir::load(source.array, {ir::integer(count - 1) - ir::ref(i)})};
    builder.add(thread::For{i, ir::integer(0), ir::integer(count), thread::Unroll::fully, {{reverse}}});
    builder.add(thread::Move{{reversed.array, ir::integer(8)}, source, 8});
    if (dtype == f16 || dtype == bf16) builder.add(thread::Move{reversed, builder.unknown(f32, 8), 8});
    builder.keep(reversed);
    if (size_of(dtype) >= 4) {
      const ir::Var neighbour = ir::make_var("neighbour", dtype);
      builder.add(thread::Shuffle{neighbour, builder.unknown(dtype), 1});
      builder.keep(ir::ref(neighbour));
    }
  }
  check_compiles_cleanly(builder);
}

TEST_CASE("every mma and matrix access compiles") {
  KernelBuilder builder(GENERATE("sm_80", "sm_90a"));
  for (const auto& [a_type, b_type] :
       {std::pair{f16, f16}, {bf16, bf16}, {f32, f32}, {i8, i8}, {i8, u8}, {u8, i8}, {u8, u8}}) {
    const thread::Registers a = builder.declare("a", a_type, 16 / size_of(a_type));
    const thread::Registers b = builder.unknown(b_type, 16 / size_of(b_type));
    const thread::Registers c = builder.unknown(arithmetic_type(a_type), 4);
    for (const int matrices : {4, 2, 1}) {
      for (const bool transpose : {false, true}) {
        builder.add(thread::LoadMatrix{a, builder.address(Space::shared, a_type), matrices, transpose});
        builder.add(thread::Mma{c, a, b});
        if (builder.target().has(Feature::wgmma))
          builder.add(thread::StoreMatrix{builder.address(Space::shared, a_type), a, matrices, transpose});
      }
    }
    builder.keep(c);
  }
  check_compiles_cleanly(builder);
}

TEST_CASE("every wgmma compiles without being serialised") {
  KernelBuilder builder("sm_90a");
  for (const auto& [a, b] : {std::pair{f16, f16},
                             {bf16, bf16},
                             {f32, f32},
                             {e4m3, e4m3},
                             {e4m3, e5m2},
                             {e5m2, e4m3},
                             {i8, i8},
                             {u8, i8},
                             {i8, u8}}) {
    for (const bool a_in_registers : {false, true}) {
      add_wgmma(builder, a, b, 8, a_in_registers, false);
      if (size_of(a) == 2) add_wgmma(builder, a, b, a == f16 ? 256 : 88, a_in_registers, true);
    }
  }
  check_compiles_cleanly(builder);
}

TEST_CASE("mbarriers and TMA compile") {
  KernelBuilder builder("sm_90a", 384);
  builder.kernel().min_blocks = 1;
  const thread::Address barrier = builder.address(Space::shared, u64);
  builder.add(thread::MbarrierInit{barrier, 1});
  builder.add(thread::Signal::mbarrier_fence);
  builder.add(thread::If{ir::less(builder.thread_index(), ir::integer(128)),
                         {{thread::SetRegisters{24, false}}},
                         {{thread::SetRegisters{240, true}}}});
  for (int rank = 1; rank <= 5; ++rank) {
    const int map = builder.tensor_map(rank);
    const std::vector<Expr> coordinates(rank, builder.unknown(i32));
    builder.add(thread::PrefetchMap{map});
    builder.add(thread::MbarrierArrive{barrier, 128 * (rank - 1)});
    builder.add(thread::TmaLoad{builder.address(Space::shared, f16), map, coordinates, barrier});
    builder.add(thread::MbarrierWait{barrier, ir::integer(rank % 2)});
    builder.add(thread::Signal::proxy_fence);
    builder.add(thread::TmaStore{map, coordinates, builder.address(Space::shared, f16)});
    builder.add(thread::Signal::bulk_commit);
    builder.add(thread::WaitGroup{thread::WaitGroup::Kind::bulk_read, 1});
  }
  builder.add(thread::WaitGroup{thread::WaitGroup::Kind::bulk, 0});
  check_compiles_cleanly(builder);
}

TEST_CASE("any name compiles") {
  KernelBuilder builder("sm_80");
  for (const char* name : {"int",        "threadIdx",  "warpSize", "a.b",  "x*/",        "x",      "x",
                           "x_2",        "two\nlines", "",         "7",    "__shared__", "NULL",   "cudaStreamLegacy",
                           "NV_IS_HOST", "f32",        "tj",       "expf", "printf",     "user_0", "test_kernel",
                           "größe",      "linux"}) {
    builder.add(thread::Comment{name + std::string("\\")});
    builder.keep(ir::apply(Op::exp, {builder.scalar(ir::make_var(name, f32))}));
  }
  check_compiles_cleanly(builder);
}

}  // namespace tilejit::test
