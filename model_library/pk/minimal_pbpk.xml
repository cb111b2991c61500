<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="minimal_pbpk" name="Minimal physiologically based model"
         timeUnits="hour" substanceUnits="mg" extentUnits="mg" volumeUnits="L">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          A minimal PBPK model. Blood exchanges drug with two lumped tissues, each at a fraction
          of cardiac output, and drug is cleared from blood. Doses are intravenous (IV). The
          defaults describe a 70 kg adult. Fix the blood volume and cardiac output, and one of
          each tissue's volume and partition coefficient. The two flow fractions should sum to 1
          at most.
        </p>
        <p class="reference">
          Cao Y, Jusko WJ (2012). Applications of minimal physiologically-based pharmacokinetic
          models. J Pharmacokinet Pharmacodyn 39:711-723.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" route="central.drug_amount" outputs="central.drug_concentration"/>
      <model xmlns="urn:chi-pk:sbml:1">
        <state id="drug" key="central.drug_amount"/>
        <state id="drug_tissue_1" key="tissue_1.drug_amount"/>
        <state id="drug_tissue_2" key="tissue_2.drug_amount"/>
        <derived id="[drug_tissue_1]" key="tissue_1.drug_concentration"/>
        <derived id="[drug_tissue_2]" key="tissue_2.drug_concentration"/>
      </model>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="L" name="L">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="hour" name="h">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg" name="mg">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_hour" name="L/h">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfCompartments>
      <compartment id="central" name="Blood volume" size="5.2" units="L" spatialDimensions="3" constant="true"/>
      <compartment id="tissue_1" name="Volume of rapidly perfused tissue" size="24.8" units="L" spatialDimensions="3" constant="true"/>
      <compartment id="tissue_2" name="Volume of slowly perfused tissue" size="40" units="L" spatialDimensions="3" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="drug" name="Drug in blood" compartment="central"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="drug_tissue_1" name="Drug in rapidly perfused tissue" compartment="tissue_1"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="drug_tissue_2" name="Drug in slowly perfused tissue" compartment="tissue_2"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="clearance" name="Elimination clearance" value="10" units="L_per_hour" constant="true"/>
      <parameter id="cardiac_output" name="Cardiac output" value="336" units="L_per_hour" constant="true"/>
      <parameter id="flow_fraction_1" name="Fraction of cardiac output to tissue 1" value="0.7" units="dimensionless" constant="true"/>
      <parameter id="partition_coefficient_1" name="Ratio of tissue 1 to blood at equilibrium" value="2" units="dimensionless" constant="true"/>
      <parameter id="flow_fraction_2" name="Fraction of cardiac output to tissue 2" value="0.1" units="dimensionless" constant="true"/>
      <parameter id="partition_coefficient_2" name="Ratio of tissue 2 to blood at equilibrium" value="1.5" units="dimensionless" constant="true"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="drug">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg_per_L">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="drug_tissue_1">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg_per_L">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="drug_tissue_2">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg_per_L">0</cn>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfReactions>
      <reaction id="elimination" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>clearance</ci><ci>drug</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="perfusion_1" reversible="true">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="drug_tissue_1" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>flow_fraction_1</ci>
              <ci>cardiac_output</ci>
              <apply><minus/>
                <ci>drug</ci>
                <apply><divide/><ci>drug_tissue_1</ci><ci>partition_coefficient_1</ci></apply>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="perfusion_2" reversible="true">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="drug_tissue_2" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>flow_fraction_2</ci>
              <ci>cardiac_output</ci>
              <apply><minus/>
                <ci>drug</ci>
                <apply><divide/><ci>drug_tissue_2</ci><ci>partition_coefficient_2</ci></apply>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
