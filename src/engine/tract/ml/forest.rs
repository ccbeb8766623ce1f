//! Decision trees, laid out so that a row finds its leaves without a branch to mispredict.

use tract_onnx::tract_hir::internal::*;

use super::{NodeProto, floats, ints, strings};

/// Trees that are walked in step, so that their memory reads overlap.
const LANES: usize = 8;
/// The top bit of [`Node::feature`]: a missing value counts as being at most the threshold.
const MISSING_IS_LOW: u32 = 1 << 31;

/// Every comparison is rewritten as `value <= threshold`. A leaf leads to itself.
#[derive(Clone, Copy)]
struct Node {
    threshold: f32,
    feature: u32,
    /// Where to go if the value is above the threshold, and if it is not.
    next: [u32; 2],
}

#[derive(Clone, Copy)]
pub(super) struct Vote {
    pub(super) column: u32,
    pub(super) weight: f32,
}

pub(super) struct Forest {
    nodes: Vec<Node>,
    roots: Vec<u32>,
    /// The votes of node `n` are `votes[first_vote[n]..first_vote[n + 1]]`.
    first_vote: Vec<u32>,
    pub(super) votes: Vec<Vote>,
    /// How many features a row needs.
    width: usize,
}

impl Forest {
    /// `prefix` starts the names of the leaves' attributes: `class` or `target`.
    pub(super) fn read(node: &NodeProto, prefix: &str, columns: usize) -> TractResult<Self> {
        let (trees, ids) = (ints(node, "nodes_treeids"), ints(node, "nodes_nodeids"));
        ensure!(!trees.is_empty() && trees.len() == ids.len(), "it has no trees");
        let positions: HashMap<(i64, i64), u32> =
            trees.iter().copied().zip(ids.iter().copied()).zip(0..).collect();
        ensure!(positions.len() == trees.len(), "two of its nodes have the same number");
        let position =
            |tree, id| positions.get(&(tree, id)).copied().context("it refers to a node that it lacks");

        let nodes = read_nodes(node, position)?;
        ensure!(always_ends(&nodes), "one of its trees has a cycle");
        let starts_a_tree = |&index: &usize| index == 0 || trees[index] != trees[index - 1];
        let roots = (0..trees.len()).filter(starts_a_tree).map(|index| index as u32).collect();

        let list = |name: &str| ints(node, &format!("{prefix}_{name}"));
        let (vote_trees, leaves, targets) = (list("treeids"), list("nodeids"), list("ids"));
        let weights = floats(node, &format!("{prefix}_weights"));
        let complete = [vote_trees, leaves, targets].iter().all(|list| list.len() == weights.len());
        ensure!(complete, "the lists that describe its leaves differ in length");
        let mut votes = Vec::with_capacity(weights.len());
        for (index, &weight) in weights.iter().enumerate() {
            ensure!(
                (0..columns as i64).contains(&targets[index]),
                "a leaf scores a column that does not exist"
            );
            votes.push((
                position(vote_trees[index], leaves[index])?,
                Vote { column: targets[index] as u32, weight },
            ));
        }
        votes.sort_by_key(|(leaf, vote)| (*leaf, vote.column));
        let repeated =
            votes.windows(2).any(|pair| (pair[0].0, pair[0].1.column) == (pair[1].0, pair[1].1.column));
        ensure!(!repeated, "a leaf scores the same column twice");

        let mut first_vote = vec![0; nodes.len() + 1];
        votes.iter().for_each(|&(leaf, _)| first_vote[leaf as usize + 1] += 1);
        (1..first_vote.len()).for_each(|index| first_vote[index] += first_vote[index - 1]);
        let width = nodes.iter().map(|node| (node.feature & !MISSING_IS_LOW) as usize + 1).max().unwrap_or(1);
        Ok(Self { nodes, roots, first_vote, votes: votes.into_iter().map(|(_, vote)| vote).collect(), width })
    }

    pub(super) fn trees(&self) -> usize {
        self.roots.len()
    }

    /// Passes on the votes of the leaves that a row reaches, in the order of the trees.
    pub(super) fn poll(&self, row: &[f32], mut count: impl FnMut(Vote)) -> TractResult<()> {
        ensure!(
            row.len() >= self.width,
            "its trees read {} features, but there are {}",
            self.width,
            row.len()
        );
        let complete = !row.iter().any(|value| value.is_nan());
        for roots in self.roots.chunks(LANES) {
            let start = std::array::from_fn(|lane| roots[lane.min(roots.len() - 1)]);
            let leaves =
                if complete { self.descend::<false>(start, row) } else { self.descend::<true>(start, row) };
            for &leaf in &leaves[..roots.len()] {
                let (first, end) = (self.first_vote[leaf as usize], self.first_vote[leaf as usize + 1]);
                self.votes[first as usize..end as usize].iter().copied().for_each(&mut count);
            }
        }
        Ok(())
    }

    fn descend<const MISSING: bool>(&self, mut at: [u32; LANES], row: &[f32]) -> [u32; LANES] {
        loop {
            let mut moved = 0;
            for position in &mut at {
                let node = &self.nodes[*position as usize];
                let value = row[(node.feature & !MISSING_IS_LOW) as usize];
                let low =
                    (value <= node.threshold) | (MISSING & value.is_nan() & (node.feature >= MISSING_IS_LOW));
                let next = node.next[usize::from(low)];
                moved |= next ^ *position;
                *position = next;
            }
            if moved == 0 {
                return at;
            }
        }
    }
}

fn read_nodes(node: &NodeProto, position: impl Fn(i64, i64) -> TractResult<u32>) -> TractResult<Vec<Node>> {
    let [trees, features, if_true, if_false, missing] =
        ["treeids", "featureids", "truenodeids", "falsenodeids", "missing_value_tracks_true"]
            .map(|name| ints(node, &format!("nodes_{name}")));
    let (modes, thresholds) = (strings(node, "nodes_modes"), floats(node, "nodes_values"));
    let lengths = [features.len(), if_true.len(), if_false.len(), modes.len(), thresholds.len()];
    ensure!(lengths == [trees.len(); 5], "the lists that describe its nodes differ in length");

    let mut nodes = Vec::with_capacity(trees.len());
    let mut second_halves = Vec::new();
    for (index, mode) in modes.iter().enumerate() {
        if mode == b"LEAF" {
            nodes.push(Node { threshold: 0.0, feature: 0, next: [index as u32; 2] });
            continue;
        }
        let (yes, no) = (position(trees[index], if_true[index])?, position(trees[index], if_false[index])?);
        ensure!(yes != index as u32 && no != index as u32, "one of its trees has a cycle");
        let feature = u32::try_from(i32::try_from(features[index])?)?;
        let at = thresholds[index];
        ensure!(!at.is_nan(), "one of its thresholds is NaN");
        // Nothing is below negative infinity, and nothing is at most NaN.
        let below = if at == f32::NEG_INFINITY { f32::NAN } else { at.next_down() };
        let if_missing = if missing.get(index) == Some(&1) || mode == b"BRANCH_NEQ" { yes } else { no };
        let split = |threshold, low, high| {
            let flag = if if_missing == low { MISSING_IS_LOW } else { 0 };
            Node { threshold, feature: feature | flag, next: [high, low] }
        };
        let mut equality = |equal, unequal| {
            second_halves.push(split(at, equal, unequal));
            split(below, unequal, (trees.len() + second_halves.len() - 1) as u32)
        };
        nodes.push(match mode.as_slice() {
            b"BRANCH_LEQ" => split(at, yes, no),
            b"BRANCH_LT" => split(below, yes, no),
            b"BRANCH_GT" => split(at, no, yes),
            b"BRANCH_GTE" => split(below, no, yes),
            b"BRANCH_EQ" => equality(yes, no),
            b"BRANCH_NEQ" => equality(no, yes),
            other => bail!("it has a node of mode {}", String::from_utf8_lossy(other)),
        });
    }
    nodes.append(&mut second_halves);
    Ok(nodes)
}

/// Whether every path reaches a leaf. That is so if repeatedly removing the nodes that nothing leads to
/// removes them all.
fn always_ends(nodes: &[Node]) -> bool {
    let children = |index: usize| {
        nodes[index].next.into_iter().map(|next| next as usize).filter(move |&next| next != index)
    };
    let mut parents = vec![0u32; nodes.len()];
    (0..nodes.len()).flat_map(children).for_each(|child| parents[child] += 1);
    let mut free: Vec<usize> = (0..nodes.len()).filter(|&index| parents[index] == 0).collect();
    let mut removed = 0;
    while let Some(index) = free.pop() {
        removed += 1;
        for child in children(index) {
            parents[child] -= 1;
            if parents[child] == 0 {
                free.push(child);
            }
        }
    }
    removed == nodes.len()
}
