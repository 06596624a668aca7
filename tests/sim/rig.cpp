#include "sim/rig.hpp"

#include <numeric>
#include <random>

#include "base/math.hpp"
#include "inspect/sim/simulator.hpp"

namespace tilejit::test {
namespace {

constexpr std::uint64_t schedules = 6;

}  // namespace

Rig::Rig(int threads, std::string_view target) {
  module_.target = parse_target(target);
  module_.kernels.push_back(
      {.plan = {.symbol = "rig", .grid = {Formula{{{Formula::Code::constant, 1}}}}, .threads = threads},
       .thread_index = ir::make_var("thread"),
       .block_index = ir::make_var("block"),
       .block_count = ir::make_var("blocks"),
       .shared_base = ir::make_var("shared_base")});
  block_ = &kernel().body;
}

ir::Buffer Rig::tensor(std::string name, DType dtype, const std::vector<int>& shape, const std::vector<double>& values,
                       int pitch) {
  BoundArgument argument{};
  int elements = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    argument.shape[dim] = shape[dim];
    argument.strides[dim] = elements;
    elements *= dim + 1 == shape.size() && pitch != 0 ? pitch : shape[dim];
  }
  auto* const data =
      reinterpret_cast<std::byte*>(memory_.emplace_back(elements * size_of(dtype) / sizeof(Page) + 1).data());
  for (std::size_t i = 0; i < values.size(); ++i)
    store_bits(data + i * size_of(dtype), dtype, from_double(values[i], dtype));
  argument.data = data;

  kernel().plan.parameters.push_back({KernelParameter::Kind::pointer, count_of(arguments_)});
  arguments_.push_back(argument);
  signature_.parameters.push_back(
      {.name = name, .dtype = dtype, .shape = std::vector<Formula>(shape.size()), .written = true});
  tensors_.push_back(ir::make_buffer(std::move(name), dtype, ir::Space::global, {elements}));
  kernel().parameters.push_back({.buffer = tensors_.back()});
  return tensors_.back();
}

int Rig::argument_of(const ir::Buffer& tensor) const {
  return static_cast<int>(std::ranges::find(tensors_, tensor) - tensors_.begin());
}

std::vector<double> Rig::values(const ir::Buffer& tensor) const {
  const auto* const data = static_cast<const std::byte*>(arguments_[argument_of(tensor)].data);
  std::vector<double> result(ir::tile_shape(tensor)[0]);
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = to_double(load_bits(data + i * size_of(tensor->dtype), tensor->dtype), tensor->dtype);
  }
  return result;
}

int Rig::tensor_map(const ir::Buffer& tensor, std::vector<int> box, int swizzle_bytes) {
  kernel().plan.tensor_maps.push_back({argument_of(tensor), size_of(tensor->dtype), std::move(box), swizzle_bytes});
  return count_of(kernel().plan.tensor_maps) - 1;
}

thread::Address Rig::shared(std::string name, DType dtype, int elements) {
  const int offset = round_up(kernel().plan.shared_bytes, 1024);
  kernel().plan.shared_bytes = offset + elements * size_of(dtype);
  return {ir::make_buffer(std::move(name), dtype, ir::Space::shared, {elements}), integer(offset)};
}

thread::Registers Rig::declare(std::string name, DType dtype, int count) {
  const ir::Buffer array = ir::make_buffer(std::move(name), dtype, ir::Space::local, {count});
  add(thread::Declare{array});
  return {array, integer(0)};
}

std::string Rig::add(thread::StmtNode node, Location where) {
  block_->push_back({std::move(node), where});
  return to_string(where);
}

std::string Rig::write(const thread::Address& target, const Expr& value, Location where) {
  return add(thread::Write{target, ir::cast(target.buffer->dtype, value), ir::boolean(true)}, where);
}

Expr Rig::read(const thread::Address& source, Location where) {
  const ir::Var result = ir::make_var("value", source.buffer->dtype);
  add(thread::Read{result, source, ir::boolean(true)}, where);
  return ir::ref(result);
}

thread::Block Rig::nested(const std::function<void()>& body) {
  thread::Block block;
  thread::Block* const outer = std::exchange(block_, &block);
  body();
  block_ = outer;
  return block;
}

void Rig::when(const Expr& condition, const std::function<void()>& body) { add(thread::If{condition, nested(body)}); }

void Rig::repeat(int count, const std::function<void(const Expr&)>& body) {
  const ir::Var index = ir::make_index("i", count);
  add(thread::For{index, integer(0), integer(count), thread::Unroll::fully, nested([&] { body(ir::ref(index)); })});
}

thread::Address Rig::filled(std::string name, DType dtype, const std::vector<double>& values) {
  const ir::Buffer source = tensor(name + "_source", dtype, {count_of(values)}, values);
  thread::Address tile = shared(std::move(name), dtype, count_of(values));
  when(is_thread(0), [&] {
    repeat(count_of(values), [&](const Expr& i) { write(tile + i, read(start(source) + i)); });
    add(thread::Signal::proxy_fence);
  });
  barrier();
  return tile;
}

thread::Registers Rig::loaded(std::string name, DType dtype, int count, const std::vector<double>& values) {
  const ir::Buffer source = tensor(name + "_source", dtype, {count_of(values)}, values);
  thread::Registers registers = declare(std::move(name), dtype, count);
  repeat(count, [&](const Expr& i) {
    add(thread::Assign{registers + i, read(start(source) + (thread() * count + i))});
  });
  return registers;
}

ir::Buffer Rig::stored(const thread::Registers& registers) {
  const int count = ir::tile_shape(registers.array)[0];
  ir::Buffer target = tensor("out", registers.array->dtype, {kernel().plan.threads * count});
  repeat(count, [&](const Expr& i) { write(start(target) + (thread() * count + i), value_of(registers + i)); });
  return target;
}

thread::Address Rig::mbarrier(std::string name, int arrivals) {
  thread::Address address = shared(std::move(name), DType::u64, 1);
  when(is_thread(0), [&] {
    add(thread::MbarrierInit{address, arrivals});
    add(thread::Signal::mbarrier_fence);
  });
  barrier();
  return address;
}

void Rig::run(std::uint64_t seed) { sim::simulate(module_, signature_, {arguments_, {}}, seed); }

void Rig::expect_report(const std::vector<std::string>& parts) {
  for (std::uint64_t seed = 0; seed < schedules; ++seed) {
    std::string report = "no report";
    try {
      run(seed);
    } catch (const Error& error) {
      report = error.what();
    }
    CAPTURE(seed);
    for (const std::string& part : parts) REQUIRE_THAT(report, contains(part));
  }
}

void Rig::expect_clean() {
  for (std::uint64_t seed = 0; seed < schedules; ++seed) REQUIRE_NOTHROW(run(seed));
}

thread::Address operator+(const thread::Address& address, const Expr& elements) {
  const int unit = address.buffer->space == ir::Space::shared ? size_of(address.buffer->dtype) : 1;
  return {address.buffer, address.offset + elements * unit};
}

thread::Registers operator+(const thread::Registers& registers, const Expr& elements) {
  return {registers.array, registers.index + elements};
}

std::vector<double> counting(int count) {
  std::vector<double> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::vector<double> small_integers(int count, unsigned seed, int low) {
  std::mt19937 random(seed);
  std::vector<double> values(count);
  for (double& value : values) value = low + static_cast<int>(random() % 7);
  return values;
}

std::vector<double> product_of(const std::vector<double>& a, const std::vector<double>& b, int depth) {
  std::vector<double> result;
  for (auto row = a.begin(); row != a.end(); row += depth) {
    for (auto column = b.begin(); column != b.end(); column += depth) {
      result.push_back(std::inner_product(row, row + depth, column, 0.0));
    }
  }
  return result;
}

int swizzled(int offset, int width) {
  if (width == 0) return offset;
  const int row = offset / width;
  const int twist = width == 128 ? row % 8 : width == 64 ? row / 2 % 4 : row / 4 % 2;
  return offset ^ (16 * twist);
}

}  // namespace tilejit::test
