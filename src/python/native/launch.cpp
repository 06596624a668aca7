#include "launch.hpp"

#include <bit>

#include "gil.hpp"

namespace tilejit::python {
namespace {

nb::object torch_helper(const char* name) {
  return call_or_hang([name] { return nb::getattr(nb::module_::import_("tilejit._torch"), name); });
}

/// PyTorch's cache may hold all of the GPU's memory, and leave none for tilejit's pool.
class TorchAllocator final : public WorkspaceAllocator {
 public:
  TorchAllocator(nb::handle lender, Stream stream) : lender_(lender), stream_(stream) {}
  TorchAllocator(const TorchAllocator&) = delete;
  TorchAllocator& operator=(const TorchAllocator&) = delete;
  ~TorchAllocator() {
    if (scratch_) call_or_hang([this] { scratch_.release().dec_ref(); });
  }

  void* allocate(std::size_t bytes) override {
    const GilHeld python;
    const auto stream = std::bit_cast<std::uintptr_t>(stream_.handle());
    scratch_ = call_or_hang([&] { return torch_helper("Scratch")(lender_, bytes, stream); });
    return std::bit_cast<void*>(nb::cast<std::uintptr_t>(scratch_.attr("address")));
  }

 private:
  nb::handle lender_;
  Stream stream_;
  nb::object scratch_;
};

}  // namespace

std::optional<Stream> to_stream(std::string_view kernel, nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  if (std::uintptr_t handle = 0; PyIndex_Check(stream.ptr()) != 0 && nb::try_cast(stream, handle))
    return std::bit_cast<CUstream_st*>(handle);
  throw Error(std::string(kernel) + ": stream is a " + nb::inst_name(stream).c_str() +
              "; pass its handle, such as PyTorch's stream.cuda_stream or CuPy's stream.ptr.");
}

std::optional<Device> device_of(std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    if (const auto* view = std::get_if<TensorView>(&argument)) return view->device();
  }
  return std::nullopt;
}

Launch::Launch(std::string_view kernel, PreparedLaunch&& prepared, Operands&& operands, const LaunchKeywords& keywords)
    : kernel_(kernel), prepared_(std::move(prepared)), operands_(std::move(operands)) {
  if (!keywords.workspace.is_none()) try {
      const Argument memory = operands_.convert(keywords.workspace);
      if (!std::holds_alternative<TensorView>(memory)) throw Unfit("is a number; pass an array on the GPU.");
      prepared_.function = prepared_.function.with_workspace(std::get<TensorView>(memory));
    } catch (const Unfit& error) {
      throw Error(std::string(kernel) + ": the workspace " + error.what());
    }
  const std::optional<Stream> chosen = to_stream(kernel, keywords.stream);
  stream_ = chosen ? *chosen : operands_.stream();
  // PyTorch's allocator knows of no capture on any stream but its own.
  if (!chosen && !operands_.torch_tensors().empty()) lender_ = operands_.torch_tensors().front().object;
}

void Launch::for_each_output(const std::vector<Operands::Tensor>& tensors, const auto& visit) const {
  const std::size_t count = std::min(prepared_.arguments.size(), prepared_.function.argument_count());
  for (std::size_t index = 0; index < count; ++index) {
    const auto* view = std::get_if<TensorView>(&prepared_.arguments[index]);
    if (view == nullptr || view->data() == nullptr || !prepared_.function.writes(index)) continue;
    for (const auto& [object, data] : tensors) {
      if (data == view->data()) visit(object, index);
    }
  }
}

void Launch::run() const {
  if (operands_.torch_tensors().empty()) return run_unnoticed();
  nb::list outputs;
  for_each_output(operands_.torch_tensors(), [&](nb::handle tensor, std::size_t index) {
    outputs.append(tensor);
    if (!requires_grad(tensor)) return;
    call_or_hang([&] { torch_helper("end_history")(tensor, name_of_argument(index).c_str()); });
  });
  run_unnoticed();
  static PyObject* increment_versions = nullptr;
  if (increment_versions == nullptr) increment_versions = torch_helper("increment_versions").release().ptr();
  nb::handle{increment_versions}(outputs);
}

void Launch::run_unnoticed() const {
  if (!operands_.streamless().empty()) [[unlikely]] {
    for_each_output(operands_.streamless(), [&](nb::handle array, std::size_t index) {
      try {
        read_in_python("require_unread", array);
      } catch (const Unfit& reason) {
        throw Error(name_of_argument(index) + ' ' + reason.what());
      }
    });
  }
  const std::optional<Device> waited_for =
      operands_.streamless().empty() ? std::nullopt : device_of(prepared_.arguments);
  TorchAllocator allocator(lender_, stream_);
  const GilReleased others_may_run;
  if (waited_for) waited_for->synchronize();
  prepared_(stream_, lender_ ? &allocator : nullptr);
  if (waited_for) waited_for->synchronize();
}

std::string Launch::name_of_argument(std::size_t index) const {
  return std::string(kernel_) + ": argument " + prepared_.function.argument_name(index);
}

}  // namespace tilejit::python
