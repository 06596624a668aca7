// Draws each figure from its tables, and follows the pointer. A tile too large for labels gets a lens beside it.
"use strict";

const style = getComputedStyle(document.body);
const ink = style.getPropertyValue("--ink");
const muted = style.getPropertyValue("--muted");
const palette = Array.from({ length: 8 }, (_, colour) => style.getPropertyValue(`--colour${colour}`));
const mono = style.getPropertyValue("--mono");
const WARP = 32;
const LABELLED = { width: 35, height: 28 }; // the smallest cell with room for two labels
const ROOM = { width: 768, height: 640 };
const LENS = 12; // cells each way
const AXIS = 16;

function unpack({ patterns, rows }) {
  const table = [];
  for (let row = 0; row < rows.length; row += 2) {
    for (const step of patterns[rows[row + 1]]) table.push(rows[row] + step);
  }
  return table;
}

class Panel {
  constructor(data) {
    for (const [name, value] of Object.entries(data)) this[name] = value.patterns ? unpack(value) : value;
    this.group = this.thread ?? this.bank; // what is lit together
    this.cells = this.group.length;
    this.rows = Math.ceil(this.cells / this.columns);
  }

  element(cell) {
    const element = [];
    for (const extent of [...this.shape].reverse()) {
      element.unshift(cell % extent);
      cell = Math.floor(cell / extent);
    }
    return element;
  }

  rowLabel(row) {
    const first = this.element(row * this.columns);
    return (this.columns === this.shape.at(-1) ? first.slice(0, -1) : first).join(",");
  }

  labels(cell) {
    if (this.bank) return [this.offset[cell], `b${this.bank[cell]}`];
    const instruction = this.instruction ? `i${this.instruction[cell]}` : "";
    return [`T${this.thread[cell]}`, instruction + (this.register ? `r${this.register[cell]}` : "")];
  }

  describe(cell) {
    const lit = this.group.filter((group) => group === this.group[cell]).length;
    const start = `element (${this.element(cell).join(", ")}): `;
    if (this.bank) return `${start}offset ${this.offset[cell]}, bank ${this.bank[cell]}; ${lit} cells in that bank`;
    const thread = this.thread[cell];
    const parts = [`thread ${thread} (warp ${Math.floor(thread / WARP)}, lane ${thread % WARP})`];
    if (this.register) parts.push(`register ${this.register[cell]}`);
    if (this.instruction) parts.push(`instruction ${this.instruction[cell]}`);
    const others = this.replicas.slice(1).map((distance) => thread + distance);
    const copies = others.length ? `; also in threads ${others.join(", ")}` : "";
    return `${start}${parts.join(", ")}; ${lit} cells in that thread${copies}`;
  }
}

// A canvas that shows `rows` by `columns` cells of a panel, from (`top`, `left`) on.
class View {
  constructor(canvas, panel, rows, columns, width, height) {
    Object.assign(this, { canvas, panel, rows, columns, width, height, top: 0, left: 0 });
    this.margin = 10 + 7 * Math.max(1, ...[0, panel.rows >> 1, panel.rows - 1].map((row) => panel.rowLabel(row).length));
    this.labelled = width >= LABELLED.width && height >= LABELLED.height;
    this.size = { width: this.margin + columns * width + 8, height: AXIS + rows * height + 2 };
    const scale = Math.ceil(devicePixelRatio);
    canvas.width = this.size.width * scale;
    canvas.height = this.size.height * scale;
    canvas.style.width = `${this.size.width}px`;
    this.pen = canvas.getContext("2d");
    this.pen.setTransform(scale, 0, 0, scale, this.margin * scale, AXIS * scale);
    this.pen.textBaseline = "middle";
  }

  cellAt(event) {
    const scale = this.size.width / this.canvas.clientWidth;
    const bounds = this.canvas.getBoundingClientRect();
    const column = Math.floor(((event.clientX - bounds.left) * scale - this.margin) / this.width);
    const row = Math.floor(((event.clientY - bounds.top) * scale - AXIS) / this.height);
    const inside = row >= 0 && row < this.rows && column >= 0 && column < this.columns;
    return inside ? (this.top + row) * this.panel.columns + this.left + column : -1;
  }

  centreOn(cell) {
    const clamp = (value, most) => Math.max(0, Math.min(value, most));
    const { rows, columns } = this.panel;
    this.top = clamp(Math.floor(cell / columns) - (this.rows >> 1), rows - this.rows);
    this.left = clamp((cell % columns) - (this.columns >> 1), columns - this.columns);
  }

  forEachCell(visit) {
    for (let row = 0; row < this.rows; ++row) {
      for (let column = 0; column < this.columns; ++column) {
        const cell = (this.top + row) * this.panel.columns + this.left + column;
        if (cell < this.panel.cells) visit(cell, column * this.width, row * this.height);
      }
    }
  }

  draw(pointed, lens) {
    const { pen, panel, width, height } = this;
    const isLit = (cell) => pointed >= 0 && panel.group[cell] === panel.group[pointed];
    pen.clearRect(-this.margin, -AXIS, this.size.width, this.size.height);
    this.forEachCell((cell, x, y) => {
      pen.fillStyle = palette[panel.colour[cell]];
      pen.fillRect(x, y, width, height);
    });
    this.drawLines("#ffffffb0", 1, this.labelled ? null : (panel.thread ?? panel.colour));
    this.drawLines(ink, this.labelled ? 2 : 1, panel.region);
    if (!this.labelled && panel.thread) this.drawWarps();
    pen.fillStyle = ink;
    this.forEachCell((cell, x, y) => isLit(cell) && pen.fillRect(x, y, width, height));
    if (this.labelled) this.drawLabels(isLit);
    this.drawAxes();
    if (lens) this.drawFrame(lens.top, lens.left, lens.rows, lens.columns);
    else if (pointed >= 0) this.drawFrame(Math.floor(pointed / panel.columns), pointed % panel.columns, 1, 1);
  }

  // Between neighbours that differ in the table, or without one between all.
  drawLines(colour, thickness, table) {
    const { pen, panel, width, height } = this;
    const differ = (a, b) => !table || table[a] !== table[b];
    pen.fillStyle = colour;
    this.forEachCell((cell, x, y) => {
      const column = cell % panel.columns;
      if (column === 0) pen.fillRect(x - thickness, y, thickness, height);
      if (cell < panel.columns) pen.fillRect(x, y - thickness, width, thickness);
      if (column === panel.columns - 1 || differ(cell, cell + 1)) pen.fillRect(x + width - 1, y, thickness, height);
      if (differ(cell, cell + panel.columns)) pen.fillRect(x, y + height - 1, width, thickness);
    });
  }

  drawLabels(isLit) {
    const { pen } = this;
    pen.textAlign = "center";
    pen.font = `10px ${mono}`;
    this.forEachCell((cell, x, y) => {
      pen.fillStyle = isLit(cell) ? "#fff" : ink;
      this.panel.labels(cell).forEach((label, line) => {
        pen.fillText(label, x + this.width / 2, y + 9 + 11 * line, this.width - 3);
      });
    });
  }

  // Names each rectangle of one warp that has room for it, so that the colours aren't needed.
  drawWarps() {
    const { pen, panel } = this;
    const { region, columns } = panel;
    pen.textAlign = "center";
    pen.font = "600 11px system-ui, sans-serif";
    this.forEachCell((cell, x, y) => {
      if ((x > 0 && region[cell - 1] === region[cell]) || region[cell - columns] === region[cell]) return;
      let across = 1;
      let down = 1;
      while ((cell + across) % columns > 0 && region[cell + across] === region[cell]) ++across;
      while (region[cell + down * columns] === region[cell]) ++down;
      const [width, height] = [across * this.width, down * this.height];
      if (width < 24 || height < 11) return;
      const label = width < 60 ? `w${region[cell]}` : `warp ${region[cell]}`;
      const room = pen.measureText(label).width + 8;
      const tall = Math.min(16, height - 2);
      const left = x + width - room - Math.min(6, (width - room) / 2);
      pen.fillStyle = "#fff";
      pen.fillRect(left, y + (height - tall) / 2, room, tall);
      pen.fillStyle = ink;
      pen.fillText(label, left + room / 2, y + height / 2);
    });
  }

  drawAxes() {
    const { pen } = this;
    const stepFor = (size, least) => 2 ** Math.max(0, Math.ceil(Math.log2(least / size)));
    pen.font = `10px ${mono}`;
    pen.fillStyle = muted;
    pen.textAlign = "center";
    for (let column = 0; column < this.columns; column += stepFor(this.width, 30)) {
      pen.fillText(this.left + column, (column + 0.5) * this.width, -8);
    }
    pen.textAlign = "right";
    for (let row = 0; row < this.rows; row += stepFor(this.height, 20)) {
      pen.fillText(this.panel.rowLabel(this.top + row), -6, (row + 0.5) * this.height);
    }
  }

  drawFrame(top, left, rows, columns) {
    const { pen, width, height } = this;
    pen.strokeStyle = "#d1242f";
    pen.lineWidth = 2;
    pen.strokeRect((left - this.left) * width, (top - this.top) * height, columns * width, rows * height);
  }
}

// As large as there is room for, but never so far from a square that the tile's shape is lost.
function cellSize({ rows, columns }) {
  if (rows <= 32 && columns <= 32) return LABELLED;
  const width = Math.max(3, Math.min(LABELLED.width, Math.floor(ROOM.width / columns)));
  const height = Math.max(1, Math.min(LABELLED.height, Math.floor(ROOM.height / rows)));
  return { width: Math.min(width, 2 * height), height: Math.min(height, 2 * width) };
}

function show(figure) {
  const panel = new Panel(JSON.parse(figure.dataset.panel));
  const [wholeCanvas, lensCanvas] = figure.querySelectorAll("canvas");
  const cell = cellSize(panel);
  const whole = new View(wholeCanvas, panel, panel.rows, panel.columns, cell.width, cell.height);
  const [rows, columns] = [Math.min(LENS, panel.rows), Math.min(LENS, panel.columns)];
  const lens = whole.labelled ? null : new View(lensCanvas, panel, rows, columns, LABELLED.width, LABELLED.height);
  if (!lens) lensCanvas.remove();

  let pointed = panel.group.findIndex((first) => panel.replicas.includes(panel.picked - first));
  const draw = () => {
    lens?.centreOn(Math.max(pointed, 0));
    whole.draw(pointed, lens);
    lens?.draw(pointed);
    if (pointed >= 0) figure.querySelector("output").textContent = panel.describe(pointed);
  };
  const point = (cell) => {
    if (cell < 0 || cell >= panel.cells || cell === pointed) return;
    pointed = cell;
    draw();
  };
  for (const type of ["pointermove", "pointerdown"]) {
    wholeCanvas.addEventListener(type, (event) => point(whole.cellAt(event)));
  }
  wholeCanvas.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -panel.columns, ArrowDown: panel.columns }[event.key];
    if (!step) return;
    event.preventDefault();
    point(pointed < 0 ? 0 : pointed + step);
  });
  draw();
  return whole;
}

const views = Array.from(document.querySelectorAll("figure[data-panel]"), show);
