// Prints what each panel of a dashboard shows, as JSON: node render.cjs PROMETHEUS WINDOW CHOICES < DASHBOARD
//
// Variables, titles, transformations, units and colours go through Grafana's own code. Its Prometheus data source is
// not Apache-licensed, so the part that it plays is written here: windows, escaping, and frames made from the replies.
const fs = require('node:fs');
const { data, scenes, rxjs } = require('./packages.cjs');

const [prometheus, window, choices] = process.argv.slice(2);
const dashboard = JSON.parse(fs.readFileSync(0, 'utf8'));
const chosen = JSON.parse(choices);
const theme = data.createTheme();
const now = Date.now() / 1000;
const windows = Object.fromEntries(['__range', '__interval', '__rate_interval'].map((name) => [name, { value: window }]));

const variables = new scenes.SceneVariableSet({ variables: [] });
const scene = new scenes.EmbeddedScene({ $variables: variables, body: new scenes.SceneCanvasText({ text: '' }) });
const inTitle = (text) => scenes.sceneGraph.interpolate(scene, text, undefined, 'text');
const inQuery = (text) => scenes.sceneGraph.interpolate(scene, text, windows, forPromQL);

function forPromQL(value) {
  return Array.isArray(value) ? `(${value.map((each) => each.replace(/[$^*{}[\]+?.()|]/g, '\\\\$&')).join('|')})` : value;
}

async function ask(path, form) {
  const reply = await fetch(`http://${prometheus}/api/v1/${path}`, { method: 'POST', body: new URLSearchParams(form) });
  const body = await reply.json();
  if (body.status !== 'success') throw new Error(`${body.error} in ${JSON.stringify(form)}`);
  return body.data;
}

async function labelValues(query) {
  const [, series, label] = inQuery(query).match(/^label_values\((.*), (\w+)\)$/);
  const found = await ask('series', { 'match[]': series });
  return [...new Set(found.map((labels) => labels[label]).filter(Boolean))].sort();
}

async function addVariable({ type, name, query, current, multi, includeAll, allValue }) {
  const variable = new scenes.CustomVariable({
    name, includeAll, allValue, isMulti: multi, text: current.text, value: chosen[name] ?? current.value,
    query: type === 'query' ? (await labelValues(query)).join(',') : query,
  });
  variables.setState({ variables: [...variables.state.variables, variable] });
  await rxjs.lastValueFrom(variable.validateAndUpdate());
  return variable.state.options.map((option) => option.label);
}

async function frames({ refId, expr, instant, format, legendFormat }) {
  const query = inQuery(expr);
  const { result } = await (instant
    ? ask('query', { query, time: now })
    : ask('query_range', { query, start: now - 30, end: now + 0.01, step: 30 }));
  const last = (series) => Number((series.value ?? series.values.at(-1))[1]);
  const time = (length) => ({ name: 'Time', type: 'time', values: Array(length).fill(now * 1000) });
  if (format === 'table') {
    const labels = [...new Set(result.flatMap((series) => Object.keys(series.metric)))].sort();
    const columns = labels.map((name) => ({ name, type: 'string', values: result.map((series) => series.metric[name] ?? '') }));
    const values = { name: `Value #${refId}`, type: 'number', values: result.map(last) };
    return [data.toDataFrame({ refId, fields: [time(result.length), ...columns, values] })];
  }
  return result.map((series) => {
    const config = { displayNameFromDS: data.renderLegendFormat(legendFormat, new Proxy(series.metric, { get: (labels, name) => labels[name] ?? ' ' })) };
    return data.toDataFrame({ refId, fields: [time(1), { name: 'Value', type: 'number', config, values: [last(series)] }] });
  });
}

async function show(panel) {
  const replies = (await Promise.all(panel.targets.map(frames))).flat();
  const transformed = await rxjs.lastValueFrom(data.transformDataFrame(panel.transformations ?? [], replies));
  const configured = data.applyFieldOverrides({
    data: transformed, fieldConfig: panel.fieldConfig, replaceVariables: inTitle, theme,
  });
  const fields = configured.flatMap((frame) =>
    frame.fields.filter((field) => field.type !== 'time').map((field) => {
      const shown = field.values.map((value) => field.display(value));
      const name = data.getFieldDisplayName(field, frame, configured).replace(/\s+/g, ' ').trim();
      return { name, texts: shown.map(data.formattedValueToString), colors: shown.map((each) => each.color) };
    }),
  );
  return { title: inTitle(panel.title), fields };
}

async function main() {
  const options = {};
  for (const variable of dashboard.templating.list) {
    if (variable.type !== 'datasource') options[variable.label] = await addVariable(variable);
  }
  const panels = [];
  for (const panel of dashboard.panels.flatMap((each) => each.panels ?? [each])) panels.push(await show(panel));
  const colors = Object.fromEntries(['red', 'green'].map((name) => [name, theme.visualization.getColorByName(name)]));
  // Grafana's packages leave timers running, which would keep Node alive.
  process.stdout.write(JSON.stringify({ options, panels, colors }), () => process.exit(0));
}

main();
