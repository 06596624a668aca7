#include "compiler/codegen/cuda_printer.hpp"

#include <fmt/format.h>

#include <iterator>

#include "base/math.hpp"
#include "compiler/codegen/ptx.hpp"
#include "compiler/ir/print_expr.hpp"

namespace tilejit::codegen {
namespace {

constexpr std::size_t printf_argument_limit = 32;

/// printf's conversion for a dtype, and the type that it takes.
std::pair<std::string_view, DType> printf_conversion(DType dtype) {
  if (is_float(dtype)) return {"%g", DType::f64};
  if (dtype == DType::u64) return {"%llu", DType::u64};
  return {"%lld", DType::i64};
}

class KernelPrinter {
 public:
  KernelPrinter(Prelude& prelude, const thread::Kernel& kernel, std::string& out)
      : context_{prelude, kernel}, out_(out) {}

  void print_kernel() {
    const thread::Kernel& kernel = context_.kernel;
    std::vector<std::string> parameters;
    for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
      parameters.push_back("\n    " + declare_parameter(kernel.parameters[i], kernel.plan.parameters.at(i)));
    }
    line("extern \"C\" __global__ void __launch_bounds__({}{}){} {}({}) {{", kernel.plan.threads,
         kernel.min_blocks > 0 ? fmt::format(", {}", kernel.min_blocks) : "",
         kernel.plan.cluster > 1 ? fmt::format(" __cluster_dims__({})", kernel.plan.cluster) : "", kernel.plan.symbol,
         fmt::join(parameters, ","));
    ++depth_;
    if (kernel.thread_index) bind(kernel.thread_index, "threadIdx.x");
    if (kernel.block_index) bind(kernel.block_index, "blockIdx.x");
    if (kernel.block_count) bind(kernel.block_count, "gridDim.x");
    if (kernel.shared_base) {
      bind(kernel.shared_base, fmt::format("::__cvta_generic_to_shared({})", context_.prelude.helper("shared_memory")));
    }
    --depth_;
    print_block(kernel.body);
    line("}}");
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    out_.append(2 * depth_, ' ');
    fmt::format_to(std::back_inserter(out_), text, std::forward<Args>(args)...);
    out_ += '\n';
  }

  std::string text_of(const ir::Expr& expr) { return print_expr(context_, expr).text; }

  std::string declare_parameter(const thread::Parameter& parameter, const KernelParameter& source) {
    Names& names = context_.names;
    if (const ir::Buffer& buffer = parameter.buffer) {
      return fmt::format("{}{}* {}", parameter.read_only ? "const " : "", type_name(buffer->dtype),
                         names.bind(buffer.get(), buffer->name));
    }
    if (const ir::Var& var = parameter.var) {
      return fmt::format("{} {}", type_name(var->dtype), names.bind(var.get(), var->name));
    }
    const TensorMapRecipe& recipe = context_.kernel.plan.tensor_maps.at(source.index);
    return fmt::format("const __grid_constant__ {} {}", context_.prelude.helper("TensorMap"),
                       names.bind(&recipe, parameter.mapped + "_map"));
  }

  void bind(const ir::Var& var, const std::string& value) {
    line("const {} {} = {};", type_name(var->dtype), context_.names.bind(var.get(), var->name), value);
  }

  void print_block(const thread::Block& block) {
    const std::size_t mark = context_.names.mark();
    ++depth_;
    for (const thread::Stmt& stmt : block) {
      where_ = stmt.where;
      std::visit([this](const auto& node) { this->print(node); }, stmt.node);
    }
    --depth_;
    context_.names.release(mark);
  }

  template <class Node>
  void print(const Node& node) {
    line("{};", print_call(context_, node));
  }

  void print(const thread::Comment& comment) { line("// {}", safe_comment(comment.text)); }
  void print(const thread::Check& /*check*/) {}
  void print(const thread::Read& read) { bind(read.result, print_call(context_, read)); }

  void print(const thread::Let& let) { bind(let.var, text_of(let.value)); }

  void print(const thread::TestAlignment& test) {
    bind(test.result, fmt::format("u64({}) % {} == 0", print_address(context_, test.address), test.bytes));
  }

  void print(const thread::Shuffle& shuffle) {
    if (shuffle.lane)
      return bind(shuffle.result,
                  fmt::format("::__shfl_sync(~0u, {}, {})", text_of(shuffle.value), text_of(shuffle.lane)));
    bind(shuffle.result, fmt::format("::__shfl_xor_sync(~0u, {}, {})", text_of(shuffle.value), shuffle.mask));
  }

  void print(const thread::Elect& elect) { bind(elect.result, context_.prelude.helper("elect") + "()"); }

  void print(const thread::Atomic& atomic) {
    const std::string call = print_call(context_, atomic);
    atomic.previous ? bind(atomic.previous, call) : line("{};", call);
  }

  void print(const thread::Declare& declare) {
    const ir::Buffer& array = declare.array;
    const DType item = register_type(array->dtype);
    const std::int64_t bytes = bytes_for(array->dtype, product(ir::tile_shape(array)));
    const std::int64_t items = std::max<std::int64_t>(ceil_div<std::int64_t>(bytes, size_of(item)), 1);
    const std::string name = context_.names.bind(array.get(), array->name);
    // Setting an element reads its word, and an undefined word would spoil the whole result.
    if (item != array->dtype) return line("{} {}[{}] = {{}};  // packed {}", item, name, items, array->dtype);
    line("{} {}[{}];", item, name, items);
    if (declare.cleared_by_wgmma) line("{}({});", context_.prelude.helper("zero_before_cuda_13"), name);
  }

  void print(const thread::Assign& assign) {
    const ir::Buffer& array = assign.target.array;
    const std::string& name = context_.names.of(array.get());
    const std::string index = text_of(assign.target.index);
    const std::string value = assign.zeroes_wgmma_sum ? context_.prelude.helper("zero") + "()" : text_of(assign.value);
    if (register_type(array->dtype) == array->dtype) return line("{}[{}] = {};", name, index, value);
    line("{}({}, {}, {});", context_.prelude.helper("set"), name, index, value);
  }

  void print(const thread::Move& move) {
    const DType dtype = move.target.array->dtype;
    const bool converts = dtype != move.source.array->dtype;
    const std::string function = context_.prelude.helper(
        !converts ? "move" : fmt::format("{}_to_{}", move.source.array->dtype == DType::f32 ? "round" : "e4m3", dtype));
    const int count = converts ? move.count : move.count * size_of(dtype) / size_of(register_type(dtype));
    const std::string target = print_registers(context_, move.target);
    line("{}<{}>({}, {});", function, count, target, print_registers(context_, move.source));
  }

  void print(const thread::PairArithmetic& pairs) {
    const std::string operation =
        context_.prelude.helper(fmt::format("{}_{}x2", ir::name_of(pairs.op), pairs.target.array->dtype));
    const std::string function = context_.prelude.helper("in_pairs"), target = print_registers(context_, pairs.target);
    std::vector operands{print_registers(context_, pairs.left), print_registers(context_, pairs.right)};
    if (pairs.addend) operands.push_back(print_registers(context_, *pairs.addend));
    line("{}<{}, {}>({}, {});", function, pairs.count, operation, target, fmt::join(operands, ", "));
  }

  void print(const thread::Pin& pin) {
    line("{}({});", context_.prelude.helper(pin.is_overwritten ? "forget" : "pin"), context_.names.of(pin.array.get()));
  }

  void print(const thread::For& loop) {
    const std::string start = text_of(loop.start);
    const std::string stop = print_expr(context_, loop.stop).at(Precedence::sum);
    const std::size_t mark = context_.names.mark();
    if (loop.unroll != thread::Unroll::automatic)
      line("#pragma unroll{}", loop.unroll == thread::Unroll::never ? " 1" : "");
    const std::string index = context_.names.bind(loop.var.get(), loop.var->name);
    if (loop.is_never_empty) {
      line("for ({} {} = {};;) {{", loop.var->dtype, index, start);
    } else {
      line("for ({0} {1} = {2}; {1} < {3}; ++{1}) {{", loop.var->dtype, index, start, stop);
    }
    print_block(loop.body);
    if (loop.goes_on) line("  if (!{}) break;", print_expr(context_, loop.goes_on).at(Precedence::primary));
    if (loop.is_never_empty) line("  if (++{} >= {}) break;", index, stop);
    line("}}");
    context_.names.release(mark);
  }

  void print(const thread::If& branch) {
    line("if ({}) {{", text_of(branch.condition));
    print_block(branch.then_body);
    if (!branch.else_body.empty()) {
      line("}} else {{");
      print_block(branch.else_body);
    }
    line("}}");
  }

  void print(const thread::Print& print) {
    if (print.values.size() > printf_argument_limit) {
      fail_at(where_, "print: a GPU prints at most {} values on a line, not {}. Use several prints.",
              printf_argument_limit, print.values.size());
    }
    std::string format = safe_format(print.label);
    std::string arguments;
    for (const ir::Expr& value : print.values) {
      const auto [conversion, dtype] = printf_conversion(value->dtype);
      format += fmt::format(" {}", conversion);
      arguments += ", " + text_of(ir::cast(dtype, value));
    }
    line("::printf(\"{}\\n\"{});", format, arguments);
  }

  Context context_;
  std::string& out_;
  std::size_t depth_ = 0;
  Location where_;
};

}  // namespace

std::string print_cuda(const thread::Module& module) {
  Prelude prelude(module.target.features);
  std::string kernels;
  for (const thread::Kernel& kernel : module.kernels) {
    kernels += '\n';
    KernelPrinter(prelude, kernel, kernels).print_kernel();
  }
  return fmt::format("// {} for {}, generated by tilejit.\n{}{}", safe_comment(module.name), module.target.name,
                     prelude.print(), kernels);
}

}  // namespace tilejit::codegen
