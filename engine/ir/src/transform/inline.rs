//! Computing a producer's elements where they are read.

use crate::{Error, Expr, Graph, Read, Result, Scalar, Schedule, Structured, Value, ensure};

/// The structured op `consumer`, with the body of `producer` in place of each read of it.
pub fn inline(graph: &mut Graph, consumer: Value, producer: Value) -> Result<Value> {
    ensure!(graph.operands(consumer).contains(&producer), "the consumer does not read the producer");
    let (outer, inner) = (graph.open(consumer)?, graph.open(producer)?);
    ensure!(!matches!(outer.schedule, Schedule::Microkernel(..)), "a microkernel needs its operands in memory");
    let body = outer.body.map_reads(&mut |_, read| {
        if read.value() != producer {
            return Ok(None);
        }
        if let Some(moved) = through_permutation(graph, read, &inner) {
            return moved.map(Some);
        }
        // The body knows nothing of the producer's bounds, so it could neither fail nor give the default.
        let indices = read.plain_indices().filter(|_| read.is_inside(&graph.ty(producer).shape));
        let indices = indices.ok_or_else(|| Error("the read may be outside the producer".into()))?;
        inner.body.substitute(&inner.loops.iter().cloned().zip(indices).collect::<Vec<_>>()).map(Some)
    })?;
    graph.structured(&outer.loops, &body, outer.schedule)
}

/// The same read of the producer's operand, if the producer only permutes axes and so has the same bounds.
fn through_permutation(graph: &Graph, read: &Read, producer: &Structured) -> Option<Result<Scalar>> {
    let source = producer.body.as_read()?;
    let mut unused: Vec<usize> = (0..producer.loops.len()).collect();
    let mut indices = Vec::new();
    for (index, extent) in source.indices.iter().zip(graph.ty(source.value()).shape.iter()) {
        let index: &Expr = index.as_index()?;
        let same = |&axis: &usize| producer.loops[axis].position() == *index && producer.loops[axis].extent == *extent;
        let found = unused.iter().position(same)?;
        indices.push(read.indices[unused.remove(found)].clone());
    }
    unused.is_empty().then(|| graph.read(source.value(), indices, read.default.clone()))
}
