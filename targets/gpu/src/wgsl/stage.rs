//! Products whose factors go through workgroup memory.
//!
//! A factor may be any expression, such as a padded read or a dequantisation, and each of its elements is computed
//! once for a whole block. The next stage is fetched into registers while this one is multiplied.

use tenon_ir::{Expr, Function, Number, Result, Scalar};

use super::blocks::{Block, Flat, Spot};
use super::reduce::{Totals, is_dot};
use super::types::{literal, type_name};
use super::writer::Writer;

/// What one thread brings into workgroup memory in each stage: four elements of a factor.
struct Share {
    /// Where they go.
    place: String,
    /// The row or the columns, and which of the stage's terms or runs of terms.
    spots: Vec<Spot>,
    term: String,
}

impl Block {
    pub(super) fn can_stage(&self, combiner: Function, term: &Scalar, points: usize) -> bool {
        self.spread.stage > 0
            && points == self.spread.rows[1] * self.spread.columns[1]
            && is_dot(combiner, term)
            && self.factors(term).is_some()
    }

    /// The factor that is the same in every column, and the one that is the same in every row.
    fn factors<'a>(&self, term: &'a Scalar) -> Option<[&'a Scalar; 2]> {
        let [a, b] = term.children().collect::<Vec<_>>().try_into().ok()?;
        let ignores = |factor: &Scalar, flat: &Flat| !flat.0.iter().any(|it| factor.uses(it));
        [[a, b], [b, a]]
            .into_iter()
            .find(|[left, right]| ignores(left, &self.blocks.columns) && ignores(right, &self.blocks.rows))
    }
}

impl Writer<'_> {
    pub(super) fn staged(&mut self, block: &Block, terms: &Flat, totals: &Totals) -> Result<()> {
        let [left, right] = block.factors(totals.term).expect("the caller has asked");
        let ([rows, columns], depth) = (block.blocks.size, block.spread.stage);
        // A spare quad in each row keeps the rows that are read together in different banks.
        let (runs, pitch, width) = (depth / 4, depth / 4 + 1, columns / 4);
        let (vector, bytes) = (format!("vec4<{}>", type_name(totals.dtype)), 4 * totals.dtype.size());
        let arrays = [
            self.text.array("left", &vector, rows * pitch, bytes),
            self.text.array("right", &vector, depth * width, bytes),
        ];
        let of_left = self.shares(block, [rows, runs], |this, row, run| Share {
            place: format!("{}[{row} * {pitch} + {run}]", arrays[0]),
            spots: vec![this.row(block, row)],
            term: run.into(),
        });
        let of_right = self.shares(block, [depth, width], |this, term, run| Share {
            place: format!("{}[{term} * {width} + {run}]", arrays[1]),
            spots: this.column_run(block, run),
            term: term.into(),
        });

        let stages = terms.count().ceil_div(&depth.into());
        let (end, stages) = (self.index(&(&stages + stages.lesser(&Expr::ONE))), self.index(&stages));
        self.repeat("0", &end, 1, |this, stage| {
            let (next, mut fetched) = (this.text.value(format!("min({stage}, {stages} - 1)")), Vec::new());
            for (shares, factor, length) in [(&of_left, left, 4), (&of_right, right, 1)] {
                for share in shares {
                    let number = this.text.value(format!("{next} * {} + {}", depth / length, share.term));
                    let spots = this.spots(terms, &number, length, depth);
                    fetched.push((&share.place, this.fetch(block, factor, &share.spots, &spots)?));
                }
            }
            this.nested(&format!("if {stage} > 0"), |this| {
                (0..runs).for_each(|run| this.multiply(block, totals, &arrays, run));
                Ok(())
            })?;
            this.text.line("workgroupBarrier();");
            fetched.iter().for_each(|(place, quad)| this.text.line(format!("{place} = {quad};")));
            this.text.line("workgroupBarrier();");
            Ok(())
        })
    }

    /// Deals out the elements of a matrix to the threads. If they do not go round evenly, some are dealt twice.
    fn shares(
        &mut self,
        block: &Block,
        shape: [usize; 2],
        share: impl Fn(&mut Self, &str, &str) -> Share,
    ) -> Vec<Share> {
        let (count, threads) = (shape[0] * shape[1], block.spread.threads());
        let dealt = |first: usize| {
            let position = format!("{first} + {}", block.thread);
            let position = self.text.value(if first + threads > count {
                format!("min({position}, {})", count - 1)
            } else {
                position
            });
            let digits = self.digits(&position, &shape.map(Expr::from));
            share(self, &digits[0], &digits[1])
        };
        (0..count).step_by(threads).map(dealt).collect()
    }

    /// Four elements of a factor. Beyond the last term both factors are zero.
    fn fetch(&mut self, block: &Block, factor: &Scalar, spots: &[Spot], terms: &[Spot]) -> Result<String> {
        let pairs = || spots.iter().flat_map(|spot| terms.iter().map(move |term| (spot, term)));
        let points: Vec<_> =
            pairs().map(|(spot, term)| [&block.batch[..], &spot.point, &term.point].concat()).collect();
        let zero = literal(Number::integer(factor.dtype(), 0));
        let masked = |(value, (_, term)): (String, (&Spot, &Spot))| {
            term.valid.as_ref().map_or_else(|| value.clone(), |valid| format!("select({zero}, {value}, {valid})"))
        };
        let values: Vec<String> = self.values(factor, &points)?.into_iter().zip(pairs()).map(masked).collect();
        Ok(self.text.value(format!("vec4({})", values.join(", "))))
    }

    /// Adds four terms to each of this thread's totals.
    fn multiply(&mut self, block: &Block, totals: &Totals, [left, right]: &[String; 2], run: usize) {
        let ([row_threads, rows], [column_threads, columns]) = (block.spread.rows, block.spread.columns);
        let (pitch, width) = (block.spread.stage / 4 + 1, block.blocks.size[1] / 4);
        let row = |n: usize| {
            self.text.snapshot(&format!("{left}[{} * {pitch} + {}]", block.row, n * row_threads * pitch + run))
        };
        let lefts: Vec<String> = (0..rows).map(row).collect();
        for term in 0..4 {
            let group = |n: usize| {
                self.text.snapshot(&format!(
                    "{right}[{} + {}]",
                    block.column,
                    (4 * run + term) * width + n * column_threads
                ))
            };
            let rights: Vec<String> = (0..columns / 4).map(group).collect();
            for (n, total) in totals.names.iter().enumerate() {
                let (a, b) =
                    (format!("{}[{term}]", lefts[n / columns]), format!("{}[{}]", rights[n % columns / 4], n % 4));
                self.multiply_add(totals, total, &a, &b);
            }
        }
    }
}
