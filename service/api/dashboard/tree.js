// The cluster tree, and the clusters that each granularity would give.

import { PanelResource, requestRefresh } from "./client.js";
import { createBadge, createHtml, getElement, renderCluster, renderIfChanged } from "./dom.js";
import { formatCount, formatInteger, formatPercent } from "./format.js";

const MAX_INITIAL_ROWS = 15; // The largest branches above the clusters are expanded up to this many rows.
const MAX_SIBLING_ROWS = 100;
const MAX_BADGES = 4;

const [container, levelSelect] = ["tree", "tree-level"].map(getElement);
const resource = new PanelResource("tree");
const toggledPaths = new Map(); // Whether each branch that the user has toggled is expanded.
let tree = null;

/** Returns the current clusters at or below `node`, largest first. A part of a cluster has none. */
const listClusters = (node) =>
  node.cluster === null ? node.children.flatMap(listClusters).sort((a, b) => b.share - a.share) : [node];

function selectExpandedNodes(root) {
  const [expanded, rows] = [new Set(), [root]];
  while (true) {
    const [largest] = rows
      .filter((node) => node.cluster === null && node.children.length && !expanded.has(node))
      .sort((a, b) => b.share - a.share);
    if (!largest || (expanded.size && rows.length + largest.children.length > MAX_INITIAL_ROWS)) return expanded;
    expanded.add(largest);
    rows.push(...largest.children);
  }
}

const createRowCells = (badges, description, share) => [
  badges,
  createHtml("span", { class: "description" }, description),
  createHtml("span", { class: "share" }, formatPercent(share)),
];

function createBadges(ids) {
  const badges = ids.slice(0, MAX_BADGES).map((id) => createHtml("span", { "data-cluster": id }, createBadge(id)));
  return createHtml("span", { class: "badges" }, badges, ids.length > MAX_BADGES && `+${ids.length - MAX_BADGES}`);
}

/** Returns the rows of the first `items`, and a row that counts the others. */
function createRows(items, createRow) {
  const omittedCount = items.length - MAX_SIBLING_ROWS;
  const footer = createHtml("div", { class: "node muted" }, `and ${formatInteger(omittedCount)} smaller`);
  return [...items.slice(0, MAX_SIBLING_ROWS).map(createRow), ...(omittedCount > 0 ? [footer] : [])];
}

function createNodeCells(node) {
  if (node.cluster !== null) return createRowCells(createBadges([node.cluster]), renderCluster(node), node.share);
  const clusters = listClusters(node);
  const tag = createHtml("span", { class: "tag" }, clusters.length ? formatCount(clusters.length, "cluster") : "part");
  if (!clusters.length) return createRowCells(tag, renderCluster(node), node.share);
  const preview = createHtml("span", { class: "preview" }, "e.g. ", renderCluster(clusters[0]));
  return createRowCells(tag, preview, node.share);
}

function createNode(node, path, expandedNodes) {
  const cells = createNodeCells(node);
  if (!node.children.length) return createHtml("div", { class: "node" }, cells);

  const summary = createHtml("summary", { class: "node" }, cells);
  const branch = createHtml("details", {}, summary);
  const setExpanded = (isExpanded) => {
    const createChild = (child, index) => createNode(child, `${path}/${index}`, expandedNodes);
    if (isExpanded && branch.children.length === 1) {
      // A linkage is often a chain. With short branches first, each step of it shows what it adds.
      const children = node.children.toSorted((a, b) => listClusters(a).length - listClusters(b).length);
      branch.append(...createRows(children, createChild));
    }
    branch.open = isExpanded;
  };
  summary.addEventListener("click", (event) => {
    event.preventDefault();
    if (event.target.closest("[data-cluster]")) return;
    toggledPaths.set(path, !branch.open);
    setExpanded(!branch.open);
  });
  setExpanded(toggledPaths.get(path) ?? expandedNodes.has(node));
  return branch;
}

const createLevelRow = ({ share, description, overlaps }) =>
  createHtml("div", { class: "node" }, createRowCells(createBadges(overlaps), renderCluster({ description }), share));

function createLevelRows({ n_clusters, clusters }) {
  const text = `This gives ${formatCount(n_clusters, "cluster")}. Each lists the current ones whose events it holds.`;
  return [createHtml("p", { class: "muted" }, text), ...createRows(clusters, createLevelRow)];
}

function showTree() {
  const level = tree?.levels.find(({ granularity }) => granularity === levelSelect.value);
  const isLoading = !tree || (tree.root && levelSelect.value && !level);
  renderIfChanged(container, isLoading ? "loading" : (level ?? tree.root), () => {
    if (isLoading || !tree.root) return [createHtml("p", { class: "empty" }, isLoading ? "Loading…" : "No clusters yet")];
    return level ? createLevelRows(level) : [createNode(tree.root, "", selectExpandedNodes(tree.root))];
  });
}

/** The levels are slow to compute, so they are fetched only while one is selected. */
export async function refreshTree(name, { view }) {
  tree = (await resource.fetchIfChanged(name, view, { levels: Boolean(levelSelect.value) })) ?? tree;
  showTree();
}

levelSelect.addEventListener("change", () => {
  showTree();
  requestRefresh();
});
