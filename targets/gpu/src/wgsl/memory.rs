//! Loads and stores. Every buffer is words of 32 bits, laid out as on the host, and a *quad* is four aligned words.
//!
//! Code goes through functions such as `word3` and `put_quad4`. Those are printed last, when it is known how each
//! memory is used.

use tenon_ir::{DType, Expr, Type, dense_strides};

use super::multiples::divided;
use super::shader::{Binding, Parameter};
use super::types::{from_words, to_words};
use super::writer::{Memory, Space, View, Writer};

/// A temporary's shape in memory: its rows start on quads.
pub fn padded(ty: &Type) -> Type {
    let round = |(axis, extent): (usize, &Expr)| match extent {
        _ if axis + 1 < ty.rank() || *extent == Expr::ONE => extent.clone(),
        _ => extent.ceil_div(&Expr::constant(4)) * Expr::constant(4),
    };
    Type::new(ty.dtype, ty.shape.iter().enumerate().map(round))
}

impl Writer<'_> {
    /// The next of the operands and the result.
    pub(super) fn bound_tensor(&mut self, ty: &Type) -> View {
        let dtype = self.request.storage[self.memories.len()].dtype;
        self.add_memory(Space::Bound, dtype, 8 * dtype.size(), ty, ty)
    }

    /// The next of the temporaries. No two elements share a word, so no store needs to be atomic.
    pub(super) fn temporary(&mut self, ty: &Type) -> View {
        let bits = 32.max(8 * ty.dtype.size());
        let words = self.request.capacities[self.temporaries] * ty.dtype.size().div_ceil(4);
        self.temporaries += 1;
        let space = if self.spills {
            self.shader.scratch_words += words;
            Space::Scratch(self.shader.scratch_words - words)
        } else {
            Space::Workgroup(self.text.array(&format!("temporary{}", self.temporaries), "u32", words, 4))
        };
        self.add_memory(space, ty.dtype, bits, ty, &padded(ty))
    }

    /// The elements at some offsets. One that is only wanted under a condition is otherwise some other element.
    pub(super) fn load(&mut self, view: &View, wanted: &[(Expr, Option<String>)]) -> Vec<String> {
        let Memory { dtype, bits, .. } = self.memories[view.memory];
        let quads: Vec<_> = wanted.iter().map(|(offset, _)| divided(offset, 128 / bits)).collect();
        let mut element = |n: usize| {
            let (offset, condition) = &wanted[n];
            let shares = |other: usize| {
                let apart = |(a, b): (&(Expr, usize), &(Expr, usize))| a.0 == b.0 && a.1 * bits / 32 != b.1 * bits / 32;
                quads[n].as_ref().zip(quads[other].as_ref()).is_some_and(apart) && *condition == wanted[other].1
            };
            let fetch = |this: &mut Self, accessor, place: String| {
                let place = condition.as_ref().map_or_else(|| place.clone(), |it| format!("select(0, {place}, {it})"));
                let call = this.accessor(view, accessor);
                this.text.value(format!("{call}({place})"))
            };
            let (words, shift): (Vec<String>, String) = match &quads[n] {
                Some((quad, within)) if (0..wanted.len()).any(shares) => {
                    let place = self.offset(quad);
                    let (quad, first) = (fetch(self, "quad", place), within * bits / 32);
                    (
                        (0..bits.div_ceil(32)).map(|word| format!("{quad}[{}]", first + word)).collect(),
                        format!("{}u", within * bits % 32),
                    )
                }
                _ => {
                    let (places, shift) = self.word_places(offset, bits);
                    (places.into_iter().map(|place| fetch(self, "word", place)).collect(), shift)
                }
            };
            let words = if bits < 32 { vec![format!("extractBits({}, {shift}, {bits}u)", words[0])] } else { words };
            let stored = self.text.value(from_words(dtype, &words));
            self.cast(&stored, dtype, view.ty.dtype)
        };
        (0..wanted.len()).map(&mut element).collect()
    }

    /// Stores the elements of consecutive columns.
    pub(super) fn store(&mut self, view: &View, offset: &Expr, values: &[String]) {
        let Memory { dtype, bits, .. } = self.memories[view.memory];
        let mut words: Vec<String> = values.iter().flat_map(|value| to_words(dtype, value)).collect();
        let fills = |size: usize| {
            divided(offset, (size / bits).max(1))
                .filter(|(_, within)| *within == 0 && (values.len() * bits).is_multiple_of(size))
        };
        if bits < 32 && fills(32).is_none() {
            for (n, word) in words.iter().enumerate() {
                let ((places, shift), call) =
                    (self.word_places(&(offset + Expr::from(n)), bits), self.accessor(view, "put_bits"));
                self.text.line(format!(
                    "{call}({}, {}u << {shift}, {word} << {shift});",
                    places[0],
                    (1_u32 << bits) - 1
                ));
            }
            return;
        }
        if bits < 32 {
            let pack = |parts: &[String]| {
                parts
                    .iter()
                    .enumerate()
                    .map(|(n, part)| format!("({part} << {}u)", n * bits))
                    .collect::<Vec<_>>()
                    .join(" | ")
            };
            words = words.chunks(32 / bits).map(pack).collect();
        }
        let (accessor, first, items) = match fills(128) {
            Some((quad, _)) => {
                ("put_quad", self.offset(&quad), words.chunks(4).map(|it| format!("vec4({})", it.join(", "))).collect())
            }
            None => ("put_word", self.word_places(offset, bits).0.remove(0), words),
        };
        for (n, item) in items.iter().enumerate() {
            let call = self.accessor(view, accessor);
            self.text.line(format!("{call}({first} + {n}, {item});"));
        }
    }

    /// The buffers, and the functions that the code calls.
    pub(super) fn memory_declarations(&mut self) -> String {
        let mut text = String::new();
        if self.shader.scratch_words > 0 {
            text += &self.declare(Binding::Scratch, "read_write", "scratch", "array<u32>");
            text += "var<private> own_scratch: i32;\n";
        }
        if self.request.storage.iter().any(|storage| storage.parts == 0) {
            text += &self.declare(Binding::Gathered, "read", "gathered", "array<vec4<u32>>");
        }
        for (n, Memory { space, accessors, .. }) in std::mem::take(&mut self.memories).into_iter().enumerate() {
            let uses = |accessor| accessors.contains(&accessor);
            let is_atomic = uses("put_bits");
            let in_quads =
                matches!(space, Space::Bound) && !is_atomic && !uses("put_word") && (uses("quad") || uses("put_quad"));
            let (places, in_quads): (Vec<String>, bool) = match space {
                _ if accessors.is_empty() => continue,
                Space::Workgroup(name) => (vec![format!("{name}[at]")], false),
                Space::Scratch(start) => (vec![format!("scratch[own_scratch + {start} + at]")], false),
                Space::Bound if self.request.storage[n].parts == 0 => {
                    (vec![format!("gathered[{} + at]", self.parameter(Parameter::Start(n)))], true)
                }
                Space::Bound => {
                    let is_result = n + 1 == self.request.storage.len();
                    let ty = if is_atomic {
                        "array<atomic<u32>>"
                    } else if in_quads {
                        "array<vec4<u32>>"
                    } else {
                        "array<u32>"
                    };
                    let names = (0..self.request.storage[n].parts).map(|part| (part, format!("tensor{n}_{part}")));
                    let place = |(part, name): (usize, String)| {
                        let (binding, access) = if is_result {
                            (Binding::Result(part), "read_write")
                        } else {
                            (Binding::Operand(n, part), "read")
                        };
                        text += &self.declare(binding, access, &name, ty);
                        format!("{name}[at]")
                    };
                    (names.map(place).collect(), in_quads)
                }
            };
            let length = self.abilities.part_bytes / if in_quads { 16 } else { 4 };
            text += &Accessors { number: n, places, length, in_quads, is_atomic }.functions(&accessors);
        }
        text
    }

    fn add_memory(&mut self, space: Space, dtype: DType, bits: usize, ty: &Type, laid_out: &Type) -> View {
        self.memories.push(Memory { space, dtype, bits, accessors: Vec::new() });
        View {
            memory: self.memories.len() - 1,
            ty: ty.clone(),
            start: Expr::ZERO,
            strides: dense_strides(&laid_out.shape),
        }
    }

    fn accessor(&mut self, view: &View, accessor: &'static str) -> String {
        let accessors = &mut self.memories[view.memory].accessors;
        accessors.extend((!accessors.contains(&accessor)).then_some(accessor));
        format!("{accessor}{}", view.memory)
    }

    /// The words that an element lies in, and at which bit it starts.
    fn word_places(&mut self, offset: &Expr, bits: usize) -> (Vec<String>, String) {
        if bits >= 32 {
            return (
                (0..bits / 32).map(|word| self.offset(&(offset * Expr::from(bits / 32) + Expr::from(word)))).collect(),
                "0u".into(),
            );
        }
        match divided(offset, 32 / bits) {
            Some((word, within)) => (vec![self.offset(&word)], format!("{}u", within * bits)),
            None => {
                let (offset, per_word) = (self.offset(offset), 32 / bits);
                let word = self.text.value(format!("{offset} >> {}u", per_word.ilog2()));
                (vec![word], self.text.value(format!("u32({offset} & {}) * {bits}u", per_word - 1)))
            }
        }
    }
}

/// The functions of one memory.
struct Accessors {
    number: usize,
    /// The element `at` of each part, and how many elements a part has.
    places: Vec<String>,
    length: usize,
    in_quads: bool,
    is_atomic: bool,
}

impl Accessors {
    fn functions(&self, wanted: &[&str]) -> String {
        let n = self.number;
        let four = |each: &dyn Fn(usize) -> String| (0..4).map(each).collect::<Vec<_>>();
        let (load, store) = (
            self.each_part("return @;"),
            self.each_part(if self.is_atomic { "atomicStore(&@, value);" } else { "@ = value;" }),
        );
        let function = |name: &str| match (name, self.in_quads) {
            ("word", false) => format!("fn word{n}(place: i32) -> u32 {{ {load} }}\n"),
            ("word", true) => format!(
                "fn word{n}(word: i32) -> u32 {{ let place = word >> 2u; {} }}\n",
                self.each_part("return @[word & 3];")
            ),
            ("quad", true) => format!("fn quad{n}(place: i32) -> vec4<u32> {{ {load} }}\n"),
            ("quad", false) => format!(
                "fn quad{n}(place: i32) -> vec4<u32> {{ return vec4({}); }}\n",
                four(&|k| format!("word{n}(4 * place + {k})")).join(", ")
            ),
            ("put_word", _) => format!("fn put_word{n}(place: i32, value: u32) {{ {store} }}\n"),
            ("put_quad", true) => format!("fn put_quad{n}(place: i32, value: vec4<u32>) {{ {store} }}\n"),
            ("put_quad", false) => format!(
                "fn put_quad{n}(place: i32, value: vec4<u32>) {{ {} }}\n",
                four(&|k| format!("put_word{n}(4 * place + {k}, value[{k}]);")).join(" ")
            ),
            // Another thread may be writing the rest of the word.
            _ => format!(
                "fn put_bits{n}(place: i32, mask: u32, value: u32) {{ {} }}\n",
                self.each_part("atomicAnd(&@, ~mask | value); atomicOr(&@, value);")
            ),
        };
        let is_needed = |name: &&str| {
            wanted.contains(name) || (!self.in_quads && wanted.contains(&name.replace("word", "quad").as_str()))
        };
        ["word", "quad", "put_word", "put_quad", "put_bits"].into_iter().filter(is_needed).map(function).collect()
    }

    /// A statement about the element at `place`, which is written `@`.
    fn each_part(&self, statement: &str) -> String {
        let [others @ .., last] = &self.places[..] else { unreachable!("a memory has a part") };
        if others.is_empty() {
            return format!("let at = place; {}", statement.replace('@', last));
        }
        let case = |(part, place): (usize, &String)| format!("case {part}: {{ {} }} ", statement.replace('@', place));
        let (cases, last): (String, _) = (others.iter().enumerate().map(case).collect(), statement.replace('@', last));
        format!(
            "let at = place & {}; switch place >> {}u {{ {cases}default: {{ {last} }} }}",
            self.length - 1,
            self.length.ilog2()
        )
    }
}
