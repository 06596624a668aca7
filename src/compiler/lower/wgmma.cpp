#include "compiler/analysis/gemm_choice.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/operations.hpp"
#include "compiler/lower/runs.hpp"
#include "compiler/lower/warp_tile.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// Everything in a shared-memory descriptor but its start address.
std::uint64_t descriptor_fields(const layout::SharedLayout& layout, bool k_major) {
  const std::uint64_t to_next_8_rows = std::uint64_t{8} * layout.panel_bytes;
  const std::uint64_t to_next_panel = static_cast<std::uint64_t>(layout.rows()) * layout.panel_bytes;
  std::uint64_t leading = k_major && layout.swizzled ? 16 : to_next_panel;
  std::uint64_t stride = to_next_8_rows;
  if (!k_major && !layout.swizzled) std::swap(leading, stride);
  const std::uint64_t swizzle = !layout.swizzled ? 0 : layout.panel_bytes == 128 ? 1 : layout.panel_bytes == 64 ? 2 : 3;
  return (leading >> 4) << 16 | (stride >> 4) << 32 | swizzle << 62;
}

/// The descriptors of a warpgroup's part of an operand in shared memory.
class Descriptors {
 public:
  Descriptors(Context& context, const Region& operand, bool k_major, Expr first_mn)
      : context_(context), operand_(operand), k_major_(k_major), first_mn_(std::move(first_mn)) {
    // A descriptor has no room for the block's rank.
    const Expr base = context.shared_base() % (1 << 18);
    const Expr start = cast(DType::u64, (base + offset(integer(0), integer(0))) / 16);
    const Expr fields = constant(DType::u64, descriptor_fields(context.shared_layout(operand.buffer), k_major));
    first_ = context.bind(operand.buffer->name + "_descriptor", ir::apply(Op::bit_or, {start, fields}));
  }

  Expr at(const Expr& mn, const Expr& k) const {
    const Expr distance = simplify((offset(mn, k) - offset(integer(0), integer(0))) / 16);
    return as_integer(distance) == 0 ? first_ : first_ + cast(DType::u64, distance);
  }

 private:
  Expr offset(const Expr& mn, const Expr& k) const {
    return unswizzled_address_of(context_, operand_.buffer, operand_indices(operand_, k_major_, first_mn_ + mn, k))
        .offset;
  }

  const Context& context_;
  const Region& operand_;
  bool k_major_;
  Expr first_mn_;
  Expr first_;
};

void pin_if_fragment(Context& context, const Buffer& buffer) {
  if (buffer->space == Space::fragment) context.emit(thread::Pin{context.registers(buffer)});
}

/// A warpgroup's share of a gemm, as wgmmas over 32 bytes of K.
class WgmmaLowering {
 public:
  WgmmaLowering(Context& context, const TensorGemm& product)
      : context_(context),
        product_(product),
        tile_(ir::shape_of(gemm_.c), product.warps, context.uniform_warp() / 4 * 4),
        a_(describe_a()),
        b_(context, gemm_.b, gemm_.transpose_b, tile_.first_column()) {}

  /// Leaves them in flight.
  void accumulate_in_place() {
    pin_if_fragment(context_, gemm_.a.buffer);
    context_.emit(thread::Pin{context_.registers(gemm_.c.buffer), is_true(gemm_.clear)});
    context_.emit(thread::Signal::wgmma_fence);
    context_.repeat("k", depth_ / k_step_, [&](const Expr& step) {
      for_each_part([&](const Expr& band, const Expr& column) {
        issue(step * k_step_, band, column, sums_at(band, column),
              either(less(integer(0), step), negation(gemm_.clear)));
      });
    });
    context_.emit(thread::Signal::wgmma_commit);
  }

  /// Makes each part's sums over a stretch of K in registers of their own, and adds them to the accumulator in f32.
  /// Meanwhile the tensor cores work for the other warpgroups.
  void promote() {
    const int count = product_.wgmma_width / 2;
    const Buffer partial = context_.declare("partial_sums", DType::f32, count);
    pin_if_fragment(context_, gemm_.a.buffer);
    for (int first = 0; first < depth_; first += promotion_depth) {
      for_each_part([&](const Expr& band, const Expr& column) {
        context_.emit(thread::Signal::wgmma_fence);
        context_.repeat("k", std::min(promotion_depth, depth_ - first) / k_step_, [&](const Expr& step) {
          issue(step * k_step_ + first, band, column, {partial, integer(0)}, less(integer(0), step));
        });
        context_.emit(thread::Signal::wgmma_commit);
        context_.emit(thread::WaitGroup{thread::WaitGroup::Kind::wgmma, 0});
        context_.emit(thread::Pin{partial});
        context_.repeat("r", count, [&](const Expr& index) {
          const thread::Registers sum = advanced(sums_at(band, column), index);
          context_.emit(thread::Assign{sum, load(sum.array, {sum.index}) + load(partial, {index})});
        });
      });
    }
  }

 private:
  std::optional<Descriptors> describe_a() const {
    if (gemm_.a.buffer->space != Space::shared) return std::nullopt;
    return Descriptors(context_, gemm_.a, !gemm_.transpose_a, tile_.first_row(integer(0)));
  }

  /// Visits the first band and column of each instruction's share of the accumulator.
  void for_each_part(const std::function<void(const Expr& band, const Expr& column)>& body) {
    context_.repeat("m", tile_.bands(), [&](const Expr& band) {
      context_.repeat("n", tile_.width() / product_.wgmma_width,
                      [&](const Expr& part) { body(band, part * product_.wgmma_width); });
    });
  }

  thread::Registers sums_at(const Expr& band, const Expr& column) const {
    return {context_.registers(gemm_.c.buffer), WarpTile::register_at(band, column, tile_.width())};
  }

  void issue(const Expr& k, const Expr& band, const Expr& column, thread::Registers sums, const Expr& accumulates) {
    thread::Wgmma wgmma{
        .c = std::move(sums),
        .n = product_.wgmma_width,
        .a_type = gemm_.a.buffer->dtype,
        .b_type = gemm_.b.buffer->dtype,
        .b_descriptor = b_.at(column, passes::k_of_b(gemm_, tile_.first_row(band), k)),
        .a_mn_major = a_ && gemm_.transpose_a,
        .b_mn_major = !gemm_.transpose_b,
        .accumulate = simplify(accumulates),
    };
    // Later steps differ through their sums. Bands from shared memory have descriptors of their own.
    if (const Expr twin = simplify(a_ ? integer(twins_) : band + twins_ * tile_.bands()); as_integer(twin) != 0)
      wgmma.twin = simplify(select(is_zero(k % promotion_depth), twin, integer(0)));
    if (a_) {
      wgmma.a_descriptor = a_->at(band * (16 * product_.warps.rows), k);
    } else {
      wgmma.a = {context_.registers(gemm_.a.buffer), WarpTile::register_at(band, k, depth_)};
    }
    context_.emit(std::move(wgmma));
  }

  Context& context_;
  const TensorGemm& product_;
  const Gemm& gemm_ = product_.gemm;
  int depth_ = passes::shape_of(gemm_).k;
  int k_step_ = mma_form(wgmma_instruction, gemm_.a.buffer->dtype, gemm_.b.buffer->dtype).k;
  int twins_ = context_.count_twins(gemm_);
  WarpTile tile_;
  std::optional<Descriptors> a_;
  Descriptors b_;
};

}  // namespace

void lower_wgmma(Context& context, const TensorGemm& product) {
  WgmmaLowering lowering(context, product);
  product.gemm.promotes ? lowering.promote() : lowering.accumulate_in_place();
}

void lower_gemm_wait(Context& context, const GemmWait& wait) {
  context.emit(thread::WaitGroup{thread::WaitGroup::Kind::wgmma, wait.pending});
  for (const Buffer& buffer : wait.retired) pin_if_fragment(context, buffer);
}

}  // namespace tilejit::lower
